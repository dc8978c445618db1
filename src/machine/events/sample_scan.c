#include "machine/events/sample_scan.h"

#include "kvm/exits/binding.h"
#include "machine/model/modules.h"

/*
 * The first COUNTED_SAMPLES samples are all evidence. After that, to keep reading fast, a sample
 * that repeats a recent address is ignored. In a file without exits, SKIPPED_SAMPLES are then also
 * skipped after each one that is scanned, until a new VM appears.
 */
#define COUNTED_SAMPLES 65536
#define SKIPPED_SAMPLES 30
#define RECENT_IPS 8192

enum role { OTHER, SAMPLED_IP, EXIT, NESTED_ENTRY, NESTED_EXIT, NESTED_RETURN };

/* How the samples of one event are used. */
struct event {
	enum role role;
	enum ks_ip_kind kind;
	struct ks_field ip;
	struct ks_rule_fields reason;
};

struct ks_sample_scan {
	struct ks_machines *machines;
	const struct ks_kvm_arch *arch;
	const struct ks_kvm_rule *exit;
	bool gathers_evidence, follows_nesting;
	KS_VEC(struct event) events; /* by the event's index */
	uint64_t samples, unskipped;
	size_t machine_count;
	uint64_t recent[RECENT_IPS];
};

struct ks_sample_scan *ks_sample_scan_new(struct ks_machines *machines, bool gathers_evidence)
{
	/* Only this event shows that the L1 guest runs again. */
	bool follows_nesting =
		ks_header_find_tracepoint(machines->header, "kvm", "kvm_nested_vmexit_inject");

	if (!gathers_evidence && !follows_nesting)
		return NULL;

	struct ks_sample_scan *scan = KS_NEW(struct ks_sample_scan);

	scan->machines = machines;
	scan->gathers_evidence = gathers_evidence;
	scan->follows_nesting = follows_nesting;
	return scan;
}

void ks_sample_scan_free(struct ks_sample_scan *scan)
{
	if (scan)
		free(scan->events.items);
	free(scan);
}

static struct event kvm_event(struct ks_sample_scan *scan, const struct ks_tracepoint *format)
{
	struct event event = { .role = OTHER };

	if (!scan->exit && !ks_kvm_arch_of(scan->machines->header, &scan->arch, NULL))
		scan->exit = ks_kvm_exit_rule(scan->arch);
	if (!scan->exit)
		return event;
	event.ip = ks_tracepoint_field(format, scan->arch->ip_field);
	if (!strcmp(format->name, scan->exit->event) && scan->exit->decode &&
	    !ks_rule_fields_find(&event.reason, scan->exit, format))
		event.role = EXIT;
	/* Linux 6.1 renamed kvm_nested_vmrun. */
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

static struct event event_of(struct ks_sample_scan *scan, const struct ks_attr *attr)
{
	const struct ks_tracepoint *format = attr->tracepoint;

	if (!format)
		return (struct event){ .role = SAMPLED_IP };
	if (ks_attr_suits_rules(attr) && !strcmp(format->system, "kvm"))
		return kvm_event(scan, format);

	enum ks_ip_kind kind = ks_tracepoint_ip_kind(format->system, format->name);

	return (struct event){ kind ? SAMPLED_IP : OTHER, .kind = kind };
}

static bool is_repeat(struct ks_sample_scan *scan, const struct ks_event *sample, uint64_t ip,
		      enum ks_ip_kind kind)
{
	/* @discoveries grows at a reboot, after which the same address is new evidence. */
	uint64_t key = ks_hash_pair(ip, ks_key_of_pair((uint32_t)sample->pid, kind) +
						(scan->machines->discoveries << 8));
	uint64_t *recent = &scan->recent[key % RECENT_IPS];
	bool repeats = *recent == key;

	*recent = key;
	return ++scan->samples > COUNTED_SAMPLES && repeats;
}

static void add_ip(struct ks_kernel *kernel, uint64_t ip, enum ks_ip_kind kind)
{
	if (!ks_maps_find(&kernel->modules, ip))
		ks_kernel_evidence_add(&kernel->evidence, ip, kind);
}

static bool is_user_address(const struct ks_machines *machines, uint64_t ip)
{
	return machines->kernel_is_upper_half && (int64_t)ip > UINT32_MAX;
}

static void scan_in_guest(struct ks_sample_scan *scan, const struct ks_event *sample, uint64_t ip,
			  enum ks_ip_kind kind)
{
	struct ks_machines *machines = scan->machines;

	if (!ip || is_user_address(machines, ip) || is_repeat(scan, sample, ip, kind))
		return;

	const struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, sample->pid, sample->tid);
	struct ks_machine *vm = vcpu->process->vm ?: ks_machines_guest(machines, sample->pid);

	if (kind != KS_IP_NESTED && ks_thread_runs_nested_guest(vcpu))
		return;
	ks_machine_inherit_kernel(machines, vm);
	add_ip(&vm->kernel, ip, kind);
}

static void scan_sampled_ip(struct ks_sample_scan *scan, const struct ks_event *sample,
			    enum ks_ip_kind kind)
{
	struct ks_machines *machines = scan->machines;
	unsigned int cpumode = ks_event_cpumode(sample);
	uint64_t ip = sample->sample.ip;

	if (sample->attr->from_guest) {
		const struct ks_guest_id *guest = ks_event_guest_id(machines->header, sample);

		if (guest && !is_user_address(machines, ip))
			add_ip(&ks_machines_vcpu_thread(machines, guest)->process->vm->kernel, ip,
			       kind);
	} else if (cpumode == PERF_RECORD_MISC_KERNEL) {
		if (scan->machines->gathers_for_host && !is_repeat(scan, sample, ip, kind))
			add_ip(&machines->host->kernel, ip, kind);
	} else if (!kind && (cpumode == PERF_RECORD_MISC_GUEST_KERNEL ||
			     (cpumode == PERF_RECORD_MISC_GUEST_USER && (int64_t)ip < 0))) {
		scan_in_guest(scan, sample, ip, kind);
	}
}

static void scan_exit(struct ks_sample_scan *scan, const struct event *event,
		      const struct ks_event *sample)
{
	uint64_t values[2] = { 0 }, key = 0;

	ks_rule_fields_read(&event->reason, sample->sample.raw, values);
	scan->exit->decode(values, &key);
	scan_in_guest(scan, sample, ks_field_u64(&event->ip, sample->sample.raw),
		      ks_exit_ip_kind(scan->arch, key));
}

static void scan_nesting(struct ks_sample_scan *scan, const struct event *event,
			 const struct ks_event *sample)
{
	struct ks_machines *machines = scan->machines;
	struct ks_thread *vcpu =
		ks_machine_thread(machines, machines->host, sample->pid, sample->tid);
	bool is_nested = scan->follows_nesting && event->role != NESTED_RETURN;

	/* kvm_exit was traced just before, and its address was mistaken for the L1 guest's. */
	if (event->role == NESTED_EXIT && scan->gathers_evidence)
		scan_in_guest(scan, sample, ks_field_u64(&event->ip, sample->sample.raw),
			      KS_IP_NESTED);
	machines->discoveries += vcpu->in_nested_guest != is_nested;
	vcpu->in_nested_guest = is_nested;
}

/* A long profile repeats itself, so it is thinned. Exits and a new VM's samples never are. */
static unsigned int samples_to_skip(struct ks_sample_scan *scan)
{
	if (scan->machine_count != scan->machines->all.len) {
		scan->machine_count = scan->machines->all.len;
		scan->unskipped = 0;
	}
	return scan->exit || scan->machines->is_live || ++scan->unskipped < COUNTED_SAMPLES
		       ? 0
		       : SKIPPED_SAMPLES;
}

unsigned int ks_sample_scan_add(struct ks_sample_scan *scan, const struct ks_event *sample)
{
	const struct ks_attrs *attrs = &scan->machines->header->attrs;

	/* A pipe can describe more events at any time. */
	while (KS_UNLIKELY(scan->events.len < attrs->list.len))
		KS_VEC_PUSH(&scan->events, event_of(scan, attrs->list.items[scan->events.len]));

	const struct event *event = &scan->events.items[sample->attr->index];

	if (event->role >= NESTED_ENTRY)
		scan_nesting(scan, event, sample);
	else if (event->role == SAMPLED_IP && scan->gathers_evidence)
		scan_sampled_ip(scan, sample, event->kind);
	else if (event->role == EXIT && scan->gathers_evidence)
		scan_exit(scan, event, sample);
	return samples_to_skip(scan);
}
