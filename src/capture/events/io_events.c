#include "capture/events/io_events.h"

int ks_event_list_add_io(struct ks_event_list *list, struct ks_error *err)
{
	static const struct {
		const char *system, *name;
		bool is_optional; /* only x86 has it */
	} events[] = {
		{ "kvm", "kvm_mmio", false },	    { "kvm", "kvm_fast_mmio", true },
		{ "kvm", "kvm_pio", true },	    { "kvm", "kvm_msi_set_irq", true },
		{ "sched", "sched_waking", false },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(events); i++)
		KS_TRY(ks_event_list_add_tracepoint(list, events[i].system, events[i].name,
						    events[i].is_optional, err));
	return 0;
}
