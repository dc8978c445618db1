#include "analysis/vcpu/vcpu_findings.h"

#include <inttypes.h>

/* The shares of wall time, in percent, from which something stands out. */
#define MIN_STEAL 10
#define MIN_THROTTLED 5
#define MIN_POLL 10
#define MIN_BLOCKED 25
#define MIN_HANDLING 30
#define MIN_IDLE_CPU 50
/* vCPUs whose shares are within this of their VM's are spoken of as that VM. */
#define ALIKE_POINTS 3
/* In less time than this, one time slice of another task would pass for a pattern. */
#define MIN_WALL_NS (50 * KS_NS_PER_MS)

struct finding {
	double weight;
	size_t order;
	const char *text;
};

struct search {
	struct ks_vcpu_summary *summary;
	const char *spare_cpu; /* the end of a sentence, or "" */
	int32_t spare_cpu_number;
	struct ks_map told; /* the serials of the vCPUs whose steal has a finding */
	KS_VEC(struct finding) found;
};

static double share_of(const struct ks_vcpu_counts *counts, enum ks_part part)
{
	return ks_percent_of(counts->part_ns[part], ks_wall_ns(counts->part_ns));
}

static KS_PRINTF(3, 4) void find(struct search *search, double weight, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_VEC_PUSH(&search->found,
		    (struct finding){ weight, search->found.len,
				      ks_arena_vformat(&search->summary->arena, fmt, args) });
	va_end(args);
}

static void find_spare_cpu(struct search *search)
{
	const struct ks_budget *budget = search->summary->budget;
	double most = MIN_IDLE_CPU;

	search->spare_cpu = "";
	for (size_t cpu = 0; cpu < budget->cpu_idle_ns.len; cpu++) {
		double idle = ks_percent_of(budget->cpu_idle_ns.items[cpu],
					    budget->end_ns - budget->start_ns);

		if (idle <= most)
			continue;
		most = idle;
		search->spare_cpu_number = (int32_t)cpu;
		search->spare_cpu = ks_arena_format(&search->summary->arena,
						    ", while CPU %zu is %.0f%% idle", cpu, idle);
	}
}

static const char *spare_cpu_beside(const struct search *search, const struct ks_culprit *culprit)
{
	return culprit->cpu == search->spare_cpu_number ? "" : search->spare_cpu;
}

static const char *place_of(struct search *search, const struct ks_culprit *culprit)
{
	if (culprit->cpu < 0)
		return "CPUs";
	return ks_arena_format(&search->summary->arena, "CPU %d", culprit->cpu);
}

/* NULL if no culprit is known. */
static const struct ks_culprit *main_culprit(const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *worst = victim->culprits.items;

	KS_VEC_FOR_EACH(culprit, &victim->culprits)
		if (culprit->time_ns > worst->time_ns)
			worst = culprit;
	return victim->culprits.len ? worst : NULL;
}

static void tell_sharing(struct search *search, const struct ks_vcpu_account *victim,
			 const struct ks_culprit *culprit, const struct ks_vcpu_account *rival)
{
	const struct ks_culprit *in_return = main_culprit(rival);
	const char *name = ks_vcpu_label(search->summary, victim);
	const char *other = ks_vcpu_label(search->summary, rival);
	double steal = share_of(&victim->counts, KS_PART_STEAL);

	if (in_return && ks_vcpu_of_task(search->summary, &in_return->task) == victim) {
		double their_steal = share_of(&rival->counts, KS_PART_STEAL);

		ks_map_put(&search->told, rival->serial, search);
		find(search, KS_MAX(steal, their_steal),
		     "%s and %s share %s, and wait %.0f%% and %.0f%% of the time%s.", name, other,
		     place_of(search, culprit), steal, their_steal,
		     spare_cpu_beside(search, culprit));
	} else {
		find(search, steal, "%s waits %.0f%% of the time, mostly behind %s on %s%s.", name,
		     steal, other, place_of(search, culprit), spare_cpu_beside(search, culprit));
	}
}

static bool share_process(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return a->pid > 0 && a->pid == b->pid;
}

static bool share_name(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return *a->comm && !strcmp(a->comm, b->comm);
}

/* One of some culprits that are @alike, and together took most of the steal; or NULL. */
static const struct ks_host_task *find_gang(const struct ks_vcpu_account *victim,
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

/* For where no one thread stands out, but a VM, a process or a program does. Else NULL. */
static const char *name_gang(struct ks_vcpu_summary *summary, const struct ks_vcpu_account *victim)
{
	const struct ks_host_task *task = find_gang(victim, share_process);

	if (task && task->pid == victim->vm_pid)
		return "other threads of its own VM";
	if (task && ks_vm_of_task(summary, task).label)
		return ks_arena_format(&summary->arena, "the VM %s",
				       ks_vm_of_task(summary, task).label);
	if (task)
		return ks_arena_format(&summary->arena,
				       "threads of the host process %d, such as %s", task->pid,
				       ks_culprit_label(summary, task));
	task = find_gang(victim, share_name);
	if (task && !ks_vm_of_task(summary, task).label)
		return ks_arena_format(&summary->arena, "host tasks named %s", task->comm);
	return NULL;
}

static void tell_steal(struct search *search, const struct ks_vcpu_account *victim)
{
	const struct ks_culprit *culprit = main_culprit(victim);
	const char *name = ks_vcpu_label(search->summary, victim);
	double steal = share_of(&victim->counts, KS_PART_STEAL);

	if (!culprit) {
		find(search, steal, "%s waits for a CPU %.0f%% of the time.", name, steal);
		return;
	}

	const struct ks_vcpu_account *rival = ks_vcpu_of_task(search->summary, &culprit->task);
	const char *other = ks_culprit_label(search->summary, &culprit->task);
	double blame = ks_percent_of(culprit->time_ns, victim->counts.part_ns[KS_PART_STEAL]);
	const char *gang = blame <= 50 ? name_gang(search->summary, victim) : NULL;

	if (gang)
		find(search, steal, "%s waits %.0f%% of the time, mostly behind %s%s.", name, steal,
		     gang, spare_cpu_beside(search, culprit));
	else if (blame <= 50)
		find(search, steal,
		     "%s waits %.0f%% of the time behind several tasks, with %.0f%% of that due to "
		     "%s%s.",
		     name, steal, blame, other, spare_cpu_beside(search, culprit));
	else if (rival)
		tell_sharing(search, victim, culprit, rival);
	else if (culprit->task.tid == KS_ANOTHER_VM.tid)
		find(search, steal, "%s waits %.0f%% of the time, mostly behind %s on %s%s.", name,
		     steal, other, place_of(search, culprit), spare_cpu_beside(search, culprit));
	else if (culprit->task.tid)
		find(search, steal,
		     "%s waits %.0f%% of the time, mostly behind the host task %s (thread %d) on "
		     "%s%s.",
		     name, steal, other, culprit->task.tid, place_of(search, culprit),
		     spare_cpu_beside(search, culprit));
	else
		find(search, steal,
		     "%s waits %.0f%% of the time, mostly for a CPU that is idle, %s.", name, steal,
		     victim->knows_throttling ? "as happens when CPUs are slow to wake"
					      : "as happens under a CPU quota");
}

/* Only of the VM's worst vCPU, so that one VM cannot crowd out all else. */
static void look_at_steal(struct search *search, const struct ks_vm_summary *vm)
{
	const struct ks_vcpu_account *worst = NULL;
	double most = MIN_STEAL;

	for (size_t i = 0; i < vm->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = vm->vcpus[i];
		double steal = share_of(&vcpu->counts, KS_PART_STEAL);

		if (steal >= most && ks_wall_ns(vcpu->counts.part_ns) >= MIN_WALL_NS &&
		    !ks_map_get(&search->told, vcpu->serial)) {
			worst = vcpu;
			most = steal;
		}
	}
	if (worst)
		tell_steal(search, worst);
}

static enum ks_space mmio_space(const struct ks_kvm_arch *arch)
{
	const struct ks_kvm_kind *kind;

	return ks_kvm_kind_find(arch, "mmio", &kind, NULL) ? KS_SPACE_MMIO : kind->space;
}

/* Whom a finding is about: the vCPU that suffers most, since idle ones would water its share down.
 */
struct sufferer {
	const char *name;
	const struct ks_vcpu_account *worst;
	const struct ks_vcpu_counts *counts; /* the VM's, if all its vCPUs fare alike */
	double share;
};

/* @parts is a set of bits. */
static double share_of_parts(const struct ks_vcpu_counts *counts, unsigned int parts)
{
	double share = 0;

	for (enum ks_part part = 0; part < KS_PART_COUNT; part++)
		share += parts & 1u << part ? share_of(counts, part) : 0;
	return share;
}

/* False if no vCPU has @min_share of its time in @parts. */
static bool find_sufferer(struct search *search, const struct ks_vm_summary *vm, unsigned int parts,
			  double min_share, struct sufferer *out)
{
	*out = (struct sufferer){ .share = min_share };
	for (size_t i = vm->vcpu_count; i--;) {
		const struct ks_vcpu_account *vcpu = vm->vcpus[i];
		double share = share_of_parts(&vcpu->counts, parts);

		if (share >= out->share && ks_wall_ns(vcpu->counts.part_ns) >= MIN_WALL_NS)
			*out = (struct sufferer){ NULL, vcpu, &vcpu->counts, share };
	}
	if (!out->worst)
		return false;

	double of_vm = share_of_parts(&vm->counts, parts);

	if (out->share - of_vm > ALIKE_POINTS)
		out->name = ks_vcpu_label(search->summary, out->worst);
	else
		*out = (struct sufferer){ ks_vm_of_vcpu(search->summary, out->worst).label,
					  out->worst, &vm->counts, of_vm };
	return true;
}

static void tell_handling(struct search *search, const struct sufferer *who)
{
	const struct ks_device_vote *busiest = &who->counts->busiest;
	KS_SCOPED(ks_buf) cause = { 0 };

	if (busiest->exits > who->counts->exits / 2) {
		ks_buf_format(&cause, "most of them are for ");
		ks_access_device(
			(struct ks_access){
				busiest->device & KS_DEVICE_PORT
					? KS_SPACE_PORT
					: mmio_space(search->summary->budget->arch),
				ks_access_key(busiest->device & ~KS_DEVICE_PORT, false) },
			&cause);
	} else {
		ks_buf_format(&cause, "`kvmscope stat report` tells which");
	}
	/* Some handling is the price of any work, whereas all waiting is lost. */
	find(search, who->share / 2,
	     "%s spends %.0f%% of its time on exits, %.0f%% in KVM and %.0f%% in the VMM; %s.",
	     who->name, who->share, share_of(who->counts, KS_PART_KVM),
	     share_of(who->counts, KS_PART_VMM), ks_buf_text(&cause));
}

/* libvirt puts each vCPU's thread in a cgroup of its own, and the VMM's first in another. */
static void tell_throttling(struct search *search, const struct sufferer *who)
{
	const struct ks_vcpu_account *worst = who->worst;

	if (worst->quota_cgroup)
		find(search, who->share,
		     "%s is throttled %.0f%% of the time by the CPU quota of the cgroup %s.",
		     who->name, who->share, worst->quota_cgroup);
	else
		find(search, who->share,
		     "%s is throttled %.0f%% of the time by a CPU quota, in the cgroup that "
		     "`/proc/%d/cgroup` names or in one above it.",
		     who->name, who->share, worst->tid);
}

/* No halt need have ended, and a recording by perf may not tell of those that did. */
static const char *gain_of_polling(struct search *search, const struct ks_vcpu_counts *counts)
{
	if (!counts->halts)
		return "";
	return ks_arena_format(&search->summary->arena,
			       ", which saved %" PRIu64 " of %" PRIu64 " wake-ups",
			       counts->saved_wakeups, counts->halts);
}

static void look_at_vm(struct search *search, const struct ks_vm_summary *vm)
{
	struct sufferer who;

	look_at_steal(search, vm);
	if (find_sufferer(search, vm, 1 << KS_PART_THROTTLED, MIN_THROTTLED, &who))
		tell_throttling(search, &who);
	if (find_sufferer(search, vm, 1 << KS_PART_POLL, MIN_POLL, &who))
		find(search, who.share,
		     "%s spends %.0f%% of its time on halt polling%s; a lower halt_poll_ns frees "
		     "that CPU time.",
		     who.name, who.share, gain_of_polling(search, who.counts));
	if (find_sufferer(search, vm, 1 << KS_PART_BLOCKED, MIN_BLOCKED, &who))
		find(search, who.share,
		     "%s is blocked %.0f%% of the time, asleep in the host though its guest has "
		     "not halted, as when it is paused or waits for a lock or for memory.",
		     who.name, who.share);
	if (find_sufferer(search, vm, 1 << KS_PART_KVM | 1 << KS_PART_VMM, MIN_HANDLING, &who))
		tell_handling(search, &who);
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left, *b = right;

	return KS_COMPARE(b->weight, a->weight) ?: KS_COMPARE(a->order, b->order);
}

void ks_vcpu_findings(struct ks_vcpu_summary *summary, struct ks_result *result)
{
	struct search search = { .summary = summary };

	find_spare_cpu(&search);
	KS_VEC_FOR_EACH(vm, &summary->vms)
		look_at_vm(&search, vm);
	KS_VEC_SORT(&search.found, compare_findings);
	KS_VEC_FOR_EACH(finding, &search.found)
		ks_result_finding(result, "%s", finding->text);
	free(search.found.items);
	ks_map_fini(&search.told);
}
