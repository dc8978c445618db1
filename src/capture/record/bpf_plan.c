#include "capture/record/bpf_plan.h"

#include <sys/utsname.h>
#include <time.h>

#include "base/file.h"
#include "capture/bpf/bpf_loader.h"
#include "capture/host/process.h"
#include "kvm/arch/arch.h"

/* The rings rely on x86's order of stores. */
#ifdef __x86_64__
#define HOST_IS_X86 true
#else
#define HOST_IS_X86 false
#endif

/* BPF takes all of these or none, since what it keeps of one depends on the others. */
static const char *const scheduler_events[KS_BPF_UNWATCHED] = {
	[KS_BPF_SWITCH] = "sched:sched_switch",
	[KS_BPF_WAKING] = "sched:sched_waking",
	[KS_BPF_WAKEUP] = "sched:sched_wakeup",
	[KS_BPF_WAKEUP_NEW] = "sched:sched_wakeup_new",
	[KS_BPF_MIGRATE] = "sched:sched_migrate_task",
	[KS_BPF_TIMER] = "timer:hrtimer_expire_entry",
	[KS_BPF_TIMER_END] = "timer:hrtimer_expire_exit",
};

/*
 * The kernel skips a program on an event's record while a task on that CPU is preempted within a
 * call on any BPF map. Only from Linux 6.7 on does it count that.
 */
static bool may_skip_unseen(void)
{
	struct utsname here;

	uname(&here);
	if (ks_kernel_is_at_least(6, 7) || !strstr(here.version, "PREEMPT"))
		return false;
	if (!strstr(here.version, "PREEMPT_DYNAMIC"))
		return true;

	KS_AUTO_FREE char *modes = ks_read_text("/sys/kernel/debug/sched/preempt");

	return !modes || !(strstr(modes, "(none)") || strstr(modes, "(voluntary)"));
}

static const char *find_obstacle(const struct ks_sampling *sampling)
{
	const struct ks_record_options *options = sampling->options;

	if (!HOST_IS_X86)
		return "BPF records only on x86-64";
	if (options->content.chose_clock && options->content.clock != CLOCK_MONOTONIC)
		return "BPF has only the monotonic clock";
	if (options->target.cpus.len || sampling->target->cgroup ||
	    (sampling->target->pids.len && !sampling->target->follows_children))
		return "BPF follows only whole processes, on all CPUs";
	if (!ks_sees_host_pids())
		return "BPF sees the host's pids, which differ from those of this pid namespace";
	if (may_skip_unseen())
		return "this kernel may skip BPF programs without counting that";
	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		if (spec->attr.type >= PERF_TYPE_MAX)
			return "a PMU's event may need perf_event's own clock, as a trace does";
	return NULL;
}

/* Returns the number of fields if @known, which ends with NULL, has their names; or else 0. */
static uint32_t count_known_fields(const struct ks_tracepoint *format, const char *const *known)
{
	KS_SCOPED(ks_buf) text = { 0 };
	uint32_t count = 0;

	/* Linux 7 can preempt a raw tracepoint's program, and skips it for other vCPUs meanwhile.
	 */
	if (ks_kernel_is_at_least(7, 0))
		return 0;
	ks_buf_format(&text, "%s", format->name);
	for (size_t i = 0; i < format->field_count; i++) {
		if (format->fields[i].offset < KS_BPF_COMMON_BYTES)
			continue;
		ks_buf_format(&text, " %s", format->fields[i].name);
		count++;
	}
	for (; *known; known++)
		if (!strcmp(*known, ks_buf_text(&text)))
			return count;
	return 0;
}

static bool bind_copier(struct ks_bpf_plan *plan, struct ks_bpf_samples *samples, uint32_t kind,
			const struct ks_tracepoint *format, uint64_t id)
{
	static const char *const just_arguments[] = {
		"kvm_cpuid function index rax rbx rcx rdx found used_max_basic",
		"kvm_msr write ecx data exception",
		"kvm_fast_mmio gpa",
		"kvm_userspace_exit reason errno",
		"kvm_vcpu_wakeup ns waited valid",
		NULL,
	};
	static const char *const in_the_vcpu[] = {
		"kvm_entry vcpu_id rip",
		"kvm_entry vcpu_id rip immediate_exit",
		NULL,
	};
	struct ks_bpf_copier *copier = &plan->setup.copiers[kind];
	uint32_t argument_bytes = 8 * count_known_fields(format, just_arguments);
	uint32_t entry_bytes = 8 * count_known_fields(format, in_the_vcpu);

	if (entry_bytes && !plan->cannot_read_vcpus &&
	    ks_bpf_samples_bind_arguments(samples, kind, format, id)) {
		plan->setup.entry = (struct ks_bpf_entry_reader){ kind, entry_bytes };
		return true;
	}
	*copier = (struct ks_bpf_copier){ argument_bytes, argument_bytes,
					  !strcmp(format->name, "kvm_exit"), argument_bytes };
	if (copier->is_raw)
		return ks_bpf_samples_bind_arguments(samples, kind, format, id);
	return ks_bpf_copier_fit(copier, format) &&
	       ks_bpf_samples_bind(samples, kind, format, id,
				   copier->is_exit ? ks_kvm_x86.ip_field : NULL);
}

static struct ks_event_spec *find_event(const struct ks_sampling *sampling, const char *name)
{
	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		if (!strcmp(spec->name, name))
			return spec;
	return NULL;
}

static bool add_hook(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
		     struct ks_bpf_samples *samples, uint32_t kind, struct ks_event_spec *spec)
{
	if (!spec || spec->origin || !ks_sampling_is_plain(sampling, spec))
		return false;

	KS_SCOPED(ks_tracepoints) parsed = { 0 };
	const struct ks_tracepoint *format = ks_tracepoints_add(
		&parsed, spec->system,
		(struct ks_span){ (const uint8_t *)spec->format, strlen(spec->format) }, false);
	uint64_t id = ks_bpf_sample_id((size_t)(spec - sampling->events->specs.items));

	if (!format ||
	    !(kind < KS_BPF_COPIERS ? bind_copier(plan, samples, kind, format, id)
				    : ks_bpf_samples_bind(samples, kind, format, id, NULL)))
		return false;
	plan->hooks[kind] = (struct ks_bpf_hook_plan){ spec, format->id };
	return true;
}

void ks_bpf_plan_copy_entries(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
			      struct ks_bpf_samples *samples)
{
	uint32_t kind = plan->setup.entry.kind;

	plan->cannot_read_vcpus = true;
	plan->setup.entry = (struct ks_bpf_entry_reader){ 0 };
	add_hook(plan, sampling, samples, kind, KS_TAKE(plan->hooks[kind].spec));
}

void ks_bpf_plan_drop_scheduler(struct ks_bpf_plan *plan)
{
	for (size_t kind = KS_BPF_SWITCH; kind < KS_BPF_EVENT_KINDS; kind++)
		plan->hooks[kind].spec = NULL;
	plan->setup.has_scheduler = false;
}

static void add_scheduler(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
			  struct ks_bpf_samples *samples)
{
	bool has_all = true;

	for (uint32_t kind = KS_BPF_SWITCH; has_all && kind < KS_BPF_UNWATCHED; kind++)
		has_all = add_hook(plan, sampling, samples, kind,
				   find_event(sampling, scheduler_events[kind]));
	plan->setup.has_scheduler = true;
	if (!has_all)
		ks_bpf_plan_drop_scheduler(plan);
}

bool ks_bpf_plan_make(struct ks_bpf_plan *plan, const struct ks_sampling *sampling,
		      struct ks_bpf_samples *samples, const char **why_not)
{
	const struct ks_event_spec *exit = find_event(sampling, "kvm:kvm_exit");
	uint32_t copiers = 0;

	*why_not = NULL;
	if (!exit || exit->origin || (*why_not = find_obstacle(sampling)))
		return false;
	plan->cannot_read_vcpus = !ks_kernel_is_at_least(6, 2);
	/*
	 * KVM's events of the whole host also fire in interrupts. The kernel would skip a copier
	 * there whenever it had interrupted another.
	 */
	KS_VEC_FOR_EACH(spec, &sampling->events->specs)
		if (copiers < KS_BPF_COPIERS && spec->system && !strcmp(spec->system, "kvm") &&
		    !spec->whole_host)
			copiers += add_hook(plan, sampling, samples, copiers, spec);
	if (!copiers) {
		*why_not = "the options ask for more in a sample than BPF gives";
		return false;
	}
	add_scheduler(plan, sampling, samples);
	plan->setup.chooses_processes = sampling->target->pids.len;
	return true;
}
