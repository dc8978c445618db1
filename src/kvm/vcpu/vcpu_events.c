#include "kvm/vcpu/vcpu_events.h"

#define ADVICE "record with `kvmscope vcpu record`"

/* clang-format off */
const struct ks_vcpu_tracepoint ks_vcpu_tracepoints[] = {
	{ "sched", "sched_switch",       KS_ON_SWITCH,      3,
	  { "prev_pid", "prev_state", "next_pid", "prev_comm", "next_comm" } },
	{ "sched", "sched_waking",       KS_ON_WAKING,      1, { "pid", "target_cpu" } },
	{ "sched", "sched_wakeup",       KS_ON_WAKEUP,      2, { "pid", "target_cpu" } },
	{ "sched", "sched_wakeup_new",   KS_ON_WAKEUP,      2, { "pid", "target_cpu" } },
	{ "sched", "sched_migrate_task", KS_ON_MIGRATE,     2, { "pid", "dest_cpu" } },
	{ "kvm",   "kvm_userspace_exit", KS_ON_EXIT_TO_VMM, 0, { NULL } },
	{ "kvm",   "kvm_vcpu_wakeup",    KS_ON_HALT_END,    2, { "ns", "waited" } },
	{ "kvm",   "kvm_mmio",           KS_ON_MMIO,        1, { "gpa", "type" } },
	{ "kvm",   "kvm_fast_mmio",      KS_ON_MMIO,        1, { "gpa" } },
	{ "kvm",   "kvm_pio",            KS_ON_PORT,        1, { "port", "rw" } },
	{ "kvm",   "kvm_page_fault",     KS_ON_FAULT,       0, { NULL } },
	{ "kvm",   "kvm_guest_fault",    KS_ON_FAULT,       0, { NULL } },
	{ "kvm",   "kvm_async_pf_not_present", KS_ON_PAGE_MISSING, 0, { NULL } },
	{ "kvm",   "kvm_async_pf_ready", KS_ON_PAGE_READY,  1, { "token" } },
	{ "kvm",   "kvm_set_irq",        KS_ON_RAISE,       1, { "level" } },
	{ "kvm",   "kvm_msi_set_irq",    KS_ON_RAISE,       0, { NULL } },
	{ "timer", "hrtimer_expire_entry", KS_ON_TIMER,     0, { NULL } },
	{ "timer", "hrtimer_expire_exit", KS_ON_TIMER_END,  0, { NULL } },
	{ 0 },
};
/* clang-format on */

/* Returns NULL if the recording lacks the event, or its samples lack a member that we need. */
static const struct ks_attr *find_attr(const struct ks_header *header, const char *system,
				       const char *event)
{
	const struct ks_attr *attr = ks_header_find_tracepoint(header, system, event);

	return attr && ks_attr_suits_rules(attr) && attr->perf.sample_type & PERF_SAMPLE_CPU ? attr
											     : NULL;
}

static void bind_tracepoint(struct ks_vcpu_events *events, const struct ks_header *header,
			    const struct ks_vcpu_tracepoint *wanted)
{
	const struct ks_attr *attr = find_attr(header, wanted->system, wanted->event);
	struct ks_vcpu_event event = { .type = wanted->type };

	/* On s390 the worker reports that the page is ready, and does not say for which vCPU. */
	if (!attr || (events->arch != &ks_kvm_x86 &&
		      (event.type == KS_ON_PAGE_MISSING || event.type == KS_ON_PAGE_READY)))
		return;
	for (size_t i = 0; i < KS_VCPU_EVENT_FIELDS && wanted->fields[i]; i++) {
		event.fields[i] = ks_tracepoint_field(attr->tracepoint, wanted->fields[i]);
		if (!event.fields[i].size && i < wanted->needed_fields)
			return;
	}
	event.flags = ks_tracepoint_field(attr->tracepoint, "common_flags");
	events->has_sched_wakeup |= !strcmp(wanted->event, "sched_wakeup");
	events->has[event.type] = true;
	events->by_attr.items[attr->index] = event;
}

static void bind_rule(struct ks_vcpu_events *events, const struct ks_header *header,
		      const struct ks_kvm_rule *rule)
{
	const struct ks_attr *attr = find_attr(header, rule->system, rule->event);
	struct ks_vcpu_event event = { .type = rule->is_entry ? KS_ON_ENTRY : KS_ON_EXIT,
				       .rule = rule };
	struct ks_rule_fields fields;

	if (!attr || ks_rule_fields_find(&fields, rule, attr->tracepoint))
		return;
	memcpy(event.fields, fields.list, fields.count * sizeof(*fields.list));
	if (rule->is_entry && events->arch->vcpu_field)
		event.fields[KS_ENTRY_VCPU] =
			ks_tracepoint_field(attr->tracepoint, events->arch->vcpu_field);
	events->has[event.type] = true;
	events->by_attr.items[attr->index] = event;
}

int ks_vcpu_events_init(struct ks_vcpu_events *events, const struct ks_header *header,
			struct ks_error *err)
{
	KS_TRY(ks_kvm_arch_find(header->arch, &events->arch, err));
	while (events->by_attr.len < header->attrs.list.len)
		KS_VEC_ADD(&events->by_attr);
	for (const struct ks_kvm_rule *rule = events->arch->kinds->rules; rule->event; rule++)
		if (rule->is_entry || rule->is_exit)
			bind_rule(events, header, rule);
	for (const struct ks_vcpu_tracepoint *wanted = ks_vcpu_tracepoints; wanted->event; wanted++)
		bind_tracepoint(events, header, wanted);

	if (!events->has[KS_ON_ENTRY] || !events->has[KS_ON_EXIT])
		return ks_fail(
			err, -ENODATA,
			"it holds no kvm_entry and kvm_exit events with their thread, CPU and "
			"time; " ADVICE);
	if (!events->has[KS_ON_SWITCH])
		return ks_fail(err, -ENODATA,
			       "it holds no sched:sched_switch events, which tell running from "
			       "waiting; " ADVICE);
	return 0;
}

void ks_vcpu_events_fini(struct ks_vcpu_events *events)
{
	free(events->by_attr.items);
}

bool ks_vcpu_event_halts(const struct ks_vcpu_events *events, const struct ks_vcpu_event *event,
			 struct ks_span raw)
{
	uint64_t fields[KS_RULE_FIELDS] = { 0 }, key;

	if (!event->rule->decode)
		return false;
	for (size_t i = 0; i < KS_RULE_FIELDS && event->rule->fields[i]; i++)
		fields[i] = ks_field_u64(&event->fields[i], raw);
	return event->rule->decode(fields, &key) & KS_INTERVAL_KEY &&
	       ks_kvm_is_halt(events->arch->kinds, key);
}
