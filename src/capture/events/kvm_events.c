#include "capture/events/kvm_events.h"

#include <sys/utsname.h>

#include "kvm/arch/arch.h"

int ks_event_list_add_kvm(struct ks_event_list *list, struct ks_error *err)
{
	const struct ks_kvm_arch *arch;
	struct utsname here;

	uname(&here);
	KS_TRY(ks_kvm_arch_find(here.machine, &arch, err));
	for (const struct ks_kvm_kind *kind = arch->kinds; kind->name; kind++)
		for (const struct ks_kvm_rule *rule = kind->rules; rule->event; rule++)
			KS_TRY(ks_event_list_add_tracepoint(list, rule->system, rule->event,
							    rule->optional || kind != arch->kinds,
							    err));
	/* This marks the exits of nested guests, and costs nothing where there are none. */
	KS_TRY(ks_event_list_add_tracepoint(list, "kvm", "kvm_nested_vmexit", true, err));
	return ks_event_list_add_tracepoint(list, "kvm", "kvm_userspace_exit", true, err);
}
