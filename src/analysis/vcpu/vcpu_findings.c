#include "analysis/vcpu/vcpu_findings.h"

#include <inttypes.h>

/* A part gets a finding from these shares of wall time on, in percent. */
#define MIN_STEAL 10
#define MIN_THROTTLED 5
#define MIN_POLL 10
#define MIN_BLOCKED 25
#define MIN_HANDLING 30
#define MIN_IDLE_CPU 50
/* A finding names the whole VM if its worst vCPU is within this many points of the VM's share. */
#define ALIKE_POINTS 3
/* In less time than this, one time slice of another task would pass for a pattern. */
#define MIN_WALL_NS (50 * KS_NS_PER_MS)

struct candidate {
	double weight;
	size_t order;
	const char *text;
};

struct finder {
	struct ks_vcpu_summary *summary;
	const char *spare_cpu; /* the end of a sentence, or "" */
	int32_t spare_cpu_number;
	struct ks_map reported; /* serials of the vCPUs whose steal has a finding */
	KS_VEC(struct candidate) found;
};

static double share_of(const struct ks_vcpu_counts *counts, enum ks_part part)
{
	return ks_percent_of(counts->part_ns[part], ks_wall_ns(counts->part_ns));
}

static KS_PRINTF(3, 4) void add_finding(struct finder *finder, double weight, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_VEC_PUSH(&finder->found,
		    (struct candidate){ weight, finder->found.len,
					ks_arena_vformat(&finder->summary->arena, fmt, args) });
	va_end(args);
}

static void find_spare_cpu(struct finder *finder)
{
	const struct ks_budget *budget = finder->summary->budget;
	double most = MIN_IDLE_CPU;

	finder->spare_cpu = "";
	for (size_t cpu = 0; cpu < budget->cpu_idle_ns.len; cpu++) {
		double idle = ks_percent_of(budget->cpu_idle_ns.items[cpu],
					    budget->end_ns - budget->start_ns);

		if (idle <= most)
			continue;
		most = idle;
		finder->spare_cpu_number = (int32_t)cpu;
		finder->spare_cpu = ks_arena_format(&finder->summary->arena,
						    ", while CPU %zu is %.0f%% idle", cpu, idle);
	}
}

static const char *spare_cpu_beside(const struct finder *finder, const struct ks_culprit *culprit)
{
	return culprit->cpu == finder->spare_cpu_number ? "" : finder->spare_cpu;
}

static const char *place_of(struct finder *finder, const struct ks_culprit *culprit)
{
	if (culprit->cpu < 0)
		return "CPUs";
	return ks_arena_format(&finder->summary->arena, "CPU %d", culprit->cpu);
}

/* Returns NULL if no culprit is known. */
static const struct ks_culprit *main_culprit(const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *worst = victim->culprits.items;

	KS_VEC_FOR_EACH(culprit, &victim->culprits)
		if (culprit->time_ns > worst->time_ns)
			worst = culprit;
	return victim->culprits.len ? worst : NULL;
}

static bool is_main_culprit_of(const struct finder *finder, const struct ks_vcpu_account *vcpu,
			       const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *culprit = main_culprit(victim);

	return culprit && ks_vcpu_of_task(finder->summary, &culprit->task) == vcpu;
}

static bool share_process(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return a->pid > 0 && a->pid == b->pid;
}

static bool share_name(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return *a->comm && !strcmp(a->comm, b->comm);
}

/* Finds culprits that are @alike and together took most of the steal. Returns one, or NULL. */
static const struct ks_host_task *find_culprit_group(const struct ks_vcpu_account *victim,
						     bool (*alike)(const struct ks_host_task *,
								   const struct ks_host_task *))
{
	KS_VEC_FOR_EACH(member, &victim->culprits) {
		uint64_t time_ns = 0;

		KS_VEC_FOR_EACH(other, &victim->culprits)
			time_ns += alike(&member->task, &other->task) ? other->time_ns : 0;
		if (time_ns > victim->counts.part_ns[KS_PART_STEAL] / 2)
			return &member->task;
	}
	return NULL;
}

/* Names the VM, process or program behind most of the steal. Returns NULL if there is none. */
static const char *name_culprit_group(struct ks_vcpu_summary *summary,
				      const struct ks_vcpu_account *victim)
{
	const struct ks_host_task *task = find_culprit_group(victim, share_process);

	if (task && task->pid == victim->vm_pid)
		return "other threads of its own VM";
	if (task && ks_vm_of_task(summary, task).label)
		return ks_arena_format(&summary->arena, "the VM %s",
				       ks_vm_of_task(summary, task).label);
	if (task)
		return ks_arena_format(&summary->arena,
				       "threads of the host process %d, such as %s", task->pid,
				       ks_culprit_label(summary, task));
	task = find_culprit_group(victim, share_name);
	if (task && !ks_vm_of_task(summary, task).label)
		return ks_arena_format(&summary->arena, "host tasks named %s", task->comm);
	return NULL;
}

static void report_steal(struct finder *finder, const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *culprit = main_culprit(victim);
	const char *name = ks_vcpu_label(finder->summary, victim);
	double steal = share_of(&victim->counts, KS_PART_STEAL);

	if (!culprit) {
		add_finding(finder, steal, "%s waits for a CPU %.0f%% of the time.", name, steal);
		return;
	}

	const struct ks_vcpu_account *culprit_vcpu =
		ks_vcpu_of_task(finder->summary, &culprit->task);
	const char *other = ks_culprit_label(finder->summary, &culprit->task);
	double blame = ks_percent_of(culprit->time_ns, victim->counts.part_ns[KS_PART_STEAL]);
	const char *group = blame <= 50 ? name_culprit_group(finder->summary, victim) : NULL;
	const char *cpu = place_of(finder, culprit), *spare = spare_cpu_beside(finder, culprit);

	if (group) {
		add_finding(finder, steal, "%s waits %.0f%% of the time, mostly behind %s%s.", name,
			    steal, group, spare);
	} else if (blame <= 50) {
		add_finding(finder, steal,
			    "%s waits %.0f%% of the time behind several tasks, with %.0f%% of that "
			    "due to "
			    "%s%s.",
			    name, steal, blame, other, spare);
	} else if (culprit_vcpu && is_main_culprit_of(finder, victim, culprit_vcpu)) {
		double their_steal = share_of(&culprit_vcpu->counts, KS_PART_STEAL);

		ks_map_put(&finder->reported, culprit_vcpu->serial, finder);
		add_finding(finder, KS_MAX(steal, their_steal),
			    "%s and %s share %s, and wait %.0f%% and %.0f%% of the time%s.", name,
			    other, cpu, steal, their_steal, spare);
	} else if (culprit_vcpu || culprit->task.tid == KS_ANOTHER_VM.tid) {
		add_finding(finder, steal, "%s waits %.0f%% of the time, mostly behind %s on %s%s.",
			    name, steal, other, cpu, spare);
	} else if (culprit->task.tid) {
		add_finding(finder, steal,
			    "%s waits %.0f%% of the time, mostly behind the host task %s (thread "
			    "%d) on "
			    "%s%s.",
			    name, steal, other, culprit->task.tid, cpu, spare);
	} else {
		add_finding(finder, steal,
			    "%s waits %.0f%% of the time, mostly for a CPU that is idle, %s.", name,
			    steal,
			    victim->knows_throttling ? "as happens when CPUs are slow to wake"
						     : "as happens under a CPU quota");
	}
}

/* Only the VM's worst vCPU gets a finding, so that one VM cannot crowd out all the others. */
static void check_steal(struct finder *finder, const struct ks_vm_summary *vm)
{
	const struct ks_vcpu_account *worst = NULL;
	double most = MIN_STEAL;

	for (size_t i = 0; i < vm->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = vm->vcpus[i];
		double steal = share_of(&vcpu->counts, KS_PART_STEAL);

		if (steal >= most && ks_wall_ns(vcpu->counts.part_ns) >= MIN_WALL_NS &&
		    !ks_map_get(&finder->reported, vcpu->serial)) {
			worst = vcpu;
			most = steal;
		}
	}
	if (worst)
		report_steal(finder, worst);
}

static enum ks_space mmio_space(const struct ks_kvm_arch *arch)
{
	const struct ks_kvm_kind *kind;

	return ks_kvm_kind_find(arch, "mmio", &kind, NULL) ? KS_SPACE_MMIO : kind->space;
}

/* A finding is about the worst vCPU, because idle ones would dilute the VM's share. */
struct subject {
	const char *name;
	const struct ks_vcpu_account *worst;
	const struct ks_vcpu_counts *counts; /* the VM's, if all its vCPUs fare alike */
	double share;
};

/* @parts has a bit for each enum ks_part to include. */
static double share_of_parts(const struct ks_vcpu_counts *counts, unsigned int parts)
{
	double share = 0;

	for (enum ks_part part = 0; part < KS_PART_COUNT; part++)
		share += parts & 1u << part ? share_of(counts, part) : 0;
	return share;
}

/* Returns false if no vCPU spends @min_share of its time in @parts. */
static bool find_subject(struct finder *finder, const struct ks_vm_summary *vm, unsigned int parts,
			 double min_share, struct subject *out)
{
	*out = (struct subject){ .share = min_share };
	for (size_t i = vm->vcpu_count; i--;) {
		const struct ks_vcpu_account *vcpu = vm->vcpus[i];
		double share = share_of_parts(&vcpu->counts, parts);

		if (share >= out->share && ks_wall_ns(vcpu->counts.part_ns) >= MIN_WALL_NS)
			*out = (struct subject){ NULL, vcpu, &vcpu->counts, share };
	}
	if (!out->worst)
		return false;

	double of_vm = share_of_parts(&vm->counts, parts);

	if (out->share - of_vm > ALIKE_POINTS)
		out->name = ks_vcpu_label(finder->summary, out->worst);
	else
		*out = (struct subject){ ks_vm_of_vcpu(finder->summary, out->worst).label,
					 out->worst, &vm->counts, of_vm };
	return true;
}

static void report_handling(struct finder *finder, const struct subject *subject)
{
	const struct ks_device_vote *busiest = &subject->counts->busiest;
	KS_SCOPED(ks_buf) cause = { 0 };

	if (busiest->exits > subject->counts->exits / 2) {
		ks_buf_format(&cause, "most of them are for ");
		ks_access_device(
			(struct ks_access){
				busiest->device & KS_DEVICE_PORT
					? KS_SPACE_PORT
					: mmio_space(finder->summary->budget->arch),
				ks_access_key(busiest->device & ~KS_DEVICE_PORT, false) },
			&cause);
	} else {
		ks_buf_format(&cause, "`kvmscope stat report` tells which");
	}
	/* The weight is halved: some exit handling comes with any work, but all waiting is lost. */
	add_finding(
		finder, subject->share / 2,
		"%s spends %.0f%% of its time on exits, %.0f%% in KVM and %.0f%% in the VMM; %s.",
		subject->name, subject->share, share_of(subject->counts, KS_PART_KVM),
		share_of(subject->counts, KS_PART_VMM), ks_buf_text(&cause));
}

/* libvirt puts each vCPU's thread in a cgroup of its own, and the VMM's first in another. */
static void report_throttling(struct finder *finder, const struct subject *subject)
{
	const struct ks_vcpu_account *worst = subject->worst;

	if (worst->quota_cgroup)
		add_finding(finder, subject->share,
			    "%s is throttled %.0f%% of the time by the CPU quota of the cgroup %s.",
			    subject->name, subject->share, worst->quota_cgroup);
	else
		add_finding(finder, subject->share,
			    "%s is throttled %.0f%% of the time by a CPU quota, in the cgroup that "
			    "`/proc/%d/cgroup` names or in one above it.",
			    subject->name, subject->share, worst->tid);
}

/* The count is 0 if no halt ended, or if a recording by perf lacks kvm_vcpu_wakeup. */
static const char *gain_of_polling(struct finder *finder, const struct ks_vcpu_counts *counts)
{
	if (!counts->halts)
		return "";
	return ks_arena_format(&finder->summary->arena,
			       ", which saved %" PRIu64 " of %" PRIu64 " wake-ups",
			       counts->saved_wakeups, counts->halts);
}

static void check_vm(struct finder *finder, const struct ks_vm_summary *vm)
{
	struct subject subject;

	check_steal(finder, vm);
	if (find_subject(finder, vm, 1 << KS_PART_THROTTLED, MIN_THROTTLED, &subject))
		report_throttling(finder, &subject);
	if (find_subject(finder, vm, 1 << KS_PART_POLL, MIN_POLL, &subject))
		add_finding(finder, subject.share,
			    "%s spends %.0f%% of its time on halt polling%s; a lower halt_poll_ns "
			    "frees "
			    "that CPU time.",
			    subject.name, subject.share, gain_of_polling(finder, subject.counts));
	if (find_subject(finder, vm, 1 << KS_PART_BLOCKED, MIN_BLOCKED, &subject))
		add_finding(
			finder, subject.share,
			"%s is blocked %.0f%% of the time, asleep in the host though its guest has "
			"not halted, as when it is paused or waits for a lock or for memory.",
			subject.name, subject.share);
	if (find_subject(finder, vm, 1 << KS_PART_KVM | 1 << KS_PART_VMM, MIN_HANDLING, &subject))
		report_handling(finder, &subject);
}

static int compare_findings(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;

	return KS_COMPARE(b->weight, a->weight) ?: KS_COMPARE(a->order, b->order);
}

void ks_vcpu_findings(struct ks_vcpu_summary *summary, struct ks_result *result)
{
	struct finder finder = { .summary = summary };

	find_spare_cpu(&finder);
	KS_VEC_FOR_EACH(vm, &summary->vms)
		check_vm(&finder, vm);
	KS_VEC_SORT(&finder.found, compare_findings);
	KS_VEC_FOR_EACH(finding, &finder.found)
		ks_result_finding(result, "%s", finding->text);
	free(finder.found.items);
	ks_map_fini(&finder.reported);
}
