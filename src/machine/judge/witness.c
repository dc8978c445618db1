#include "machine/judge/witness.h"

#include "kvm/exits/binding.h"
#include "machine/modules.h"

/*
 * The first COUNTED_SAMPLES samples are all evidence. From then on, to keep reading fast, one that
 * repeats a recent address is ignored. In a file without exits, SKIPPED_SAMPLES are then also
 * skipped after each one that is looked at, until a new VM appears.
 */
#define COUNTED_SAMPLES 65536
#define SKIPPED_SAMPLES 30
#define RECENT_SITES 8192

enum role { OTHER, PLACE, EXIT, NESTED_ENTRY, NESTED_EXIT, NESTED_RETURN };

/* What the samples of one event tell. */
struct event {
	enum role role;
	enum ks_site_kind kind;
	struct ks_field ip;
	struct ks_rule_fields reason;
};

struct ks_witness {
	struct ks_machines *machines;
	const struct ks_kvm_arch *arch;
	const struct ks_kvm_rule *exit;
	bool gathers_evidence, follows_nesting;
	KS_VEC(struct event) events; /* by the event's index */
	uint64_t samples, unskipped;
	size_t machine_count;
	uint64_t recent[RECENT_SITES];
};

struct ks_witness *ks_witness_new(struct ks_machines *machines, bool gathers_evidence)
{
	/* Only this event shows that the outer guest runs again. */
	bool follows_nesting =
		ks_header_find_tracepoint(machines->header, "kvm", "kvm_nested_vmexit_inject");

	if (!gathers_evidence && !follows_nesting)
		return NULL;

	struct ks_witness *witness = KS_NEW(struct ks_witness);

	witness->machines = machines;
	witness->gathers_evidence = gathers_evidence;
	witness->follows_nesting = follows_nesting;
	return witness;
}

void ks_witness_free(struct ks_witness *witness)
{
	if (witness)
		free(witness->events.items);
	free(witness);
}

static struct event kvm_event(struct ks_witness *witness, const struct ks_tracepoint *format)
{
	struct event event = { .role = OTHER };

	if (!witness->exit && !ks_kvm_arch_of(witness->machines->header, &witness->arch, NULL))
		witness->exit = ks_kvm_exit_rule(witness->arch);
	if (!witness->exit)
		return event;
	event.ip = ks_tracepoint_field(format, witness->arch->ip_field);
	if (!strcmp(format->name, witness->exit->event) && witness->exit->step &&
	    !ks_rule_fields_find(&event.reason, witness->exit, format))
		event.role = EXIT;
	/* Linux 6.1 renamed it. */
	else if (!strcmp(format->name, "kvm_nested_vmenter") ||
		 !strcmp(format->name, "kvm_nested_vmrun"))
		event.role = NESTED_ENTRY;
	else if (!strcmp(format->name, "kvm_nested_vmexit"))
		event.role = NESTED_EXIT;
	else if (!strcmp(format->name, "kvm_nested_vmexit_inject"))
		event.role = NESTED_RETURN;
	if (event.role == NESTED_EXIT && !event.ip.size) /* before Linux 5.10 */
		event.ip = ks_tracepoint_field(format, "rip");
	return event;
}

static struct event event_of(struct ks_witness *witness, const struct ks_attr *attr)
{
	const struct ks_tracepoint *format = attr->tracepoint;

	if (!format)
		return (struct event){ .role = PLACE };
	if (ks_attr_suits_rules(attr) && !strcmp(format->system, "kvm"))
		return kvm_event(witness, format);

	enum ks_site_kind kind = ks_tracepoint_site_kind(format->system, format->name);

	return (struct event){ kind ? PLACE : OTHER, .kind = kind };
}

static bool is_repeat(struct ks_witness *witness, const struct ks_event *sample, uint64_t ip,
		      enum ks_site_kind kind)
{
	/* The count of discoveries grows at a reboot, after which the same address is news. */
	uint64_t key = ks_hash_pair(ip, ks_key_of_pair((uint32_t)sample->pid, kind) +
						(witness->machines->discoveries << 8));
	uint64_t *recent = &witness->recent[key % RECENT_SITES];
	bool repeats = *recent == key;

	*recent = key;
	return ++witness->samples > COUNTED_SAMPLES && repeats;
}

static void add_site(struct ks_kernel *kernel, uint64_t ip, enum ks_site_kind kind)
{
	if (!ks_maps_find(&kernel->modules, ip))
		ks_kernel_evidence_add(&kernel->evidence, ip, kind);
}

static bool is_user_address(const struct ks_machines *machines, uint64_t ip)
{
	return machines->kernel_is_upper_half && (int64_t)ip > UINT32_MAX;
}

static void see_in_guest(struct ks_witness *witness, const struct ks_event *sample, uint64_t ip,
			 enum ks_site_kind kind)
{
	struct ks_machines *machines = witness->machines;

	if (!ip || is_user_address(machines, ip) || is_repeat(witness, sample, ip, kind))
		return;

	const struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, sample->pid, sample->tid);
	struct ks_machine *vm =
		vcpu->process->vm
			?: ks_machines_get(machines, KS_MAX(sample->pid, KS_DEFAULT_GUEST_PID));

	if (kind != KS_SITE_NESTED && ks_thread_runs_nested_guest(vcpu))
		return;
	ks_machine_inherit_kernel(machines, vm);
	add_site(&vm->kernel, ip, kind);
}

static void see_place(struct ks_witness *witness, const struct ks_event *sample,
		      enum ks_site_kind kind)
{
	struct ks_machines *machines = witness->machines;
	unsigned int cpumode = ks_event_cpumode(sample);
	uint64_t ip = sample->sample.ip;

	if (sample->attr->from_guest) {
		const struct ks_guest_id *guest = ks_event_guest_id(machines->header, sample);

		if (guest && !is_user_address(machines, ip))
			add_site(&ks_machines_vcpu_thread(machines, guest)->process->vm->kernel, ip,
				 kind);
	} else if (cpumode == PERF_RECORD_MISC_KERNEL) {
		if (witness->machines->gathers_for_host && !is_repeat(witness, sample, ip, kind))
			add_site(&machines->host->kernel, ip, kind);
	} else if (!kind && (cpumode == PERF_RECORD_MISC_GUEST_KERNEL ||
			     (cpumode == PERF_RECORD_MISC_GUEST_USER && (int64_t)ip < 0))) {
		see_in_guest(witness, sample, ip, kind);
	}
}

static void see_exit(struct ks_witness *witness, const struct event *event,
		     const struct ks_event *sample)
{
	uint64_t values[2] = { 0 }, key = 0;

	ks_rule_fields_read(&event->reason, sample->sample.raw, values);
	witness->exit->step(values, &key);
	see_in_guest(witness, sample, ks_field_u64(&event->ip, sample->sample.raw),
		     ks_exit_site_kind(witness->arch, key));
}

static void see_nesting(struct ks_witness *witness, const struct event *event,
			const struct ks_event *sample)
{
	struct ks_machines *machines = witness->machines;
	struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, sample->pid, sample->tid);
	bool is_nested = witness->follows_nesting && event->role != NESTED_RETURN;

	/* The exit itself was traced just before, and has been taken for the outer guest's. */
	if (event->role == NESTED_EXIT && witness->gathers_evidence)
		see_in_guest(witness, sample, ks_field_u64(&event->ip, sample->sample.raw),
			     KS_SITE_NESTED);
	machines->discoveries += vcpu->in_nested_guest != is_nested;
	vcpu->in_nested_guest = is_nested;
}

/* A long profile repeats itself. Each exit counts, though, and so do the samples of a new VM. */
static unsigned int samples_to_skip(struct ks_witness *witness)
{
	if (witness->machine_count != witness->machines->all.len) {
		witness->machine_count = witness->machines->all.len;
		witness->unskipped = 0;
	}
	return witness->exit || witness->machines->is_live || ++witness->unskipped < COUNTED_SAMPLES
		       ? 0
		       : SKIPPED_SAMPLES;
}

unsigned int ks_witness_see(struct ks_witness *witness, const struct ks_event *sample)
{
	const struct ks_attrs *attrs = &witness->machines->header->attrs;

	/* A pipe can describe more events at any time. */
	while (KS_UNLIKELY(witness->events.len < attrs->list.len))
		KS_VEC_PUSH(&witness->events,
			    event_of(witness, attrs->list.items[witness->events.len]));

	const struct event *event = &witness->events.items[sample->attr->index];

	if (event->role >= NESTED_ENTRY)
		see_nesting(witness, event, sample);
	else if (event->role == PLACE && witness->gathers_evidence)
		see_place(witness, sample, event->kind);
	else if (event->role == EXIT && witness->gathers_evidence)
		see_exit(witness, event, sample);
	return samples_to_skip(witness);
}
