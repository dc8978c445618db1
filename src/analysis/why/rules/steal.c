/* steal: a vCPU is ready to run, and waits for a CPU. */
#include "analysis/vcpu/tenants.h"
#include "analysis/why/rules.h"
#include "analysis/why/rules/sufferer.h"

#define MIN_SHARE 0.10
/* Waking an idle CPU takes up to 200 µs, which adds up in a guest that naps a lot. */
#define MIN_SHARE_FOR_IDLE_CPU 0.30
#define MIN_SPARE_SHARE 0.5

/* What took most of a vCPU's steal. */
struct blame {
	const char *subject;
	const char *phrase; /* continues "web vCPU 0 waits 50% of the time" */
	const char *advice;
};

static uint64_t stolen_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	uint64_t steal_ns = ks_case_unclaimed_ns(c, vcpu, KS_PART_STEAL), waking_ns = 0;

	KS_VEC_FOR_EACH(culprit, &vcpu->culprits)
		waking_ns += culprit->task.tid ? 0 : culprit->time_ns;
	if (ks_share_of_vcpu(vcpu, steal_ns) < MIN_SHARE_FOR_IDLE_CPU &&
	    ks_share_of_vcpu(vcpu, steal_ns - KS_MIN(steal_ns, waking_ns)) < MIN_SHARE)
		return 0;
	return steal_ns;
}

/* Returns the CPU that idles most, if that is over half of the time, and else -1. */
static int32_t find_spare_cpu(const struct ks_budget *budget, double *idle_share)
{
	int32_t spare = -1;

	*idle_share = MIN_SPARE_SHARE;
	for (size_t cpu = 0; cpu < budget->cpu_idle_ns.len; cpu++) {
		double share = ks_share_of(budget->cpu_idle_ns.items[cpu],
					   budget->end_ns - budget->start_ns);

		if (share > *idle_share) {
			/* A CPU's unwatched idle time is known only as a sum over a longer span. */
			*idle_share = KS_MIN(share, 1.0);
			spare = (int32_t)cpu;
		}
	}
	return spare;
}

/* ---- Culprits that belong together ---- */

static bool share_process(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return a->pid > 0 && a->pid == b->pid;
}

static bool share_name(const struct ks_host_task *a, const struct ks_host_task *b)
{
	return *a->comm && !strcmp(a->comm, b->comm);
}

/* Finds culprits that are @alike and together took most of the steal. Returns one, or NULL. */
static const struct ks_host_task *find_group(const struct ks_vcpu_account *victim,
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

#define SPREAD_THE_VM "Give the VM more CPUs of the host, or fewer vCPUs."
#define PART_THE_VMS "Pin the VMs to different CPUs, or move one to another host."
#define MOVE_THE_TASKS "Move those tasks to other CPUs, or lower their priority."

/* Blames the VM, process or program behind most of the steal, where no single thread is. */
static struct blame blame_group(struct ks_case *c, const struct ks_vcpu_account *victim,
				const struct ks_culprit *culprit)
{
	const struct ks_host_task *task = find_group(victim, share_process);
	const char *vm = task ? ks_vm_of_task(c->summary, task).label : NULL;

	if (task && task->pid == victim->vm_pid)
		return (struct blame){ vm, ", mostly behind other threads of its own VM",
				       SPREAD_THE_VM };
	if (vm)
		return (struct blame){ vm, ks_case_format(c, ", mostly behind the VM %s", vm),
				       PART_THE_VMS };
	if (task) {
		const char *name = ks_culprit_label(c->summary, task);

		return (struct blame){
			name,
			ks_case_format(c,
				       ", mostly behind threads of the host process %d, such as %s",
				       task->pid, name),
			MOVE_THE_TASKS
		};
	}
	task = find_group(victim, share_name);
	if (task && !ks_vm_of_task(c->summary, task).label)
		return (struct blame){ task->comm,
				       ks_case_format(c, ", mostly behind host tasks named %s",
						      task->comm),
				       MOVE_THE_TASKS };

	const char *name = ks_culprit_label(c->summary, &culprit->task);

	return (struct blame){ name,
			       ks_case_format(
				       c, " behind several tasks, with %.0f%% of that due to %s",
				       ks_percent_of(culprit->time_ns,
						     victim->counts.part_ns[KS_PART_STEAL]),
				       name),
			       "Its CPUs have more work than they can do: move some of it away. "
			       "`kvmscope vcpu live` "
			       "lists all that runs there." };
}

/* ---- One culprit ---- */

static const char *place_of(struct ks_case *c, const struct ks_culprit *culprit)
{
	return culprit->cpu < 0 ? "" : ks_case_format(c, " on CPU %d", culprit->cpu);
}

/* Before Linux 6.4, vhost's threads are not in the VMM's process. */
static bool works_for_vm(const struct ks_case *c, const struct ks_host_task *task)
{
	KS_VEC_FOR_EACH(thread, &c->vcpus->threads)
		if ((*thread)->tid == task->tid)
			return true;
	return task->pid == c->pid;
}

/* To lower the priority of such a thread would only make the guest wait for its work instead. */
static struct blame blame_own_thread(struct ks_case *c, const struct ks_culprit *culprit)
{
	const struct ks_host_task *task = &culprit->task;

	return (struct blame){
		ks_culprit_label(c->summary, task),
		ks_case_format(c, ", mostly behind its own VM's %sthread %s%s(%d)%s",
			       task->tid == c->pid ? "main " : "", task->comm,
			       *task->comm ? " " : "", task->tid, place_of(c, culprit)),
		ks_case_format(c,
			       "That thread works for the VM, so each of the two needs a CPU. Give "
			       "the VM more CPUs of the host, or move the thread with `taskset -pc "
			       "CPUS %d` or libvirt's emulatorpin or iothreadpin.",
			       task->tid)
	};
}

static struct blame blame_task(struct ks_case *c, const struct ks_vcpu_account *victim,
			       const struct ks_culprit *culprit)
{
	const struct ks_host_task *task = &culprit->task;
	const char *name = ks_culprit_label(c->summary, task), *place = place_of(c, culprit);

	if (!task->tid && victim->knows_throttling)
		return (struct blame){
			name,
			", mostly for a CPU that is idle, as happens when CPUs are slow to wake",
			"Keep the host's CPUs out of deep idle states, or raise halt_poll_ns."
		};
	if (!task->tid)
		return (struct blame){
			name, ", mostly for a CPU that is idle, as happens under a CPU quota",
			"Look at cpu.max in the VM's cgroups. `kvmscope why` on the host tells a "
			"quota "
			"from steal."
		};
	if (task->tid == KS_ANOTHER_PROCESS.tid)
		return (struct blame){ name, ks_case_format(c, ", mostly behind %s%s", name, place),
				       "`kvmscope vcpu report` names the tasks. " MOVE_THE_TASKS };
	if (ks_vcpu_of_task(c->summary, task) || task->tid == KS_ANOTHER_VM.tid)
		return (struct blame){ name, ks_case_format(c, ", mostly behind %s%s", name, place),
				       task->pid == victim->vm_pid ? SPREAD_THE_VM : PART_THE_VMS };
	if (works_for_vm(c, task))
		return blame_own_thread(c, culprit);
	if (ks_vm_of_task(c->summary, task).label)
		return (struct blame){ name,
				       ks_case_format(c, ", mostly behind %s (thread %d)%s", name,
						      task->tid, place),
				       PART_THE_VMS };
	return (struct blame){
		name,
		ks_case_format(c, ", mostly behind the host task %s (thread %d)%s", name, task->tid,
			       place),
		ks_case_format(
			c,
			"Move that task to other CPUs, with `taskset -pc CPUS %d`, or lower its "
			"priority.",
			task->tid)
	};
}

/* Returns the vCPU that is @victim's main culprit, if @victim is also its own. */
static const struct ks_vcpu_account *find_rival(const struct ks_case *c,
						const struct ks_vcpu_account *victim,
						const struct ks_culprit *culprit)
{
	const struct ks_vcpu_account *rival = ks_vcpu_of_task(c->summary, &culprit->task);
	const struct ks_culprit *theirs = rival ? ks_account_main_culprit(rival) : NULL;

	return theirs && ks_vcpu_of_task(c->summary, &theirs->task) == victim ? rival : NULL;
}

/* Both VMs get the same sentence, so that a report shows it once. */
static const char *tell_of_rivals(struct ks_case *c, const struct ks_vcpu_account *a,
				  const struct ks_vcpu_account *b, int32_t cpu)
{
	const struct ks_vcpu_account *pair[] = { a, b };
	const char *names[] = { ks_vcpu_label(c->summary, a), ks_vcpu_label(c->summary, b) };
	bool first = strcmp(names[0], names[1]) > 0;

	return ks_case_format(c, "%s and %s share %s, and wait %.0f%% and %.0f%% of the time",
			      names[first], names[!first],
			      cpu < 0 ? "their CPUs" : ks_case_format(c, "CPU %d", cpu),
			      100 * ks_share_of_part(pair[first], KS_PART_STEAL),
			      100 * ks_share_of_part(pair[!first], KS_PART_STEAL));
}

static const char *tell_waits(struct ks_case *c, const struct ks_vcpu_account *victim)
{
	uint64_t claimed_ns = victim->counts.part_ns[KS_PART_STEAL] -
			      ks_case_unclaimed_ns(c, victim, KS_PART_STEAL);

	return ks_case_format(
		c, "%s was ready to run, but had no CPU, for %s of %s.%s",
		ks_vcpu_label(c->summary, victim),
		ks_case_time(c, (double)victim->counts.part_ns[KS_PART_STEAL]),
		ks_case_time(c, (double)ks_wall_ns(victim->counts.part_ns)),
		claimed_ns ? ks_case_format(c, " Of that, %s is counted under the migration.",
					    ks_case_time(c, (double)claimed_ns))
			   : "");
}

static struct ks_cause explain(struct ks_case *c, const struct ks_vcpu_account *victim,
			       double share)
{
	const struct ks_culprit *culprit = ks_account_main_culprit(victim);
	const struct ks_vcpu_account *rival = NULL;
	struct blame blame = { "unknown task", " for a CPU",
			       "`kvmscope vcpu live` shows what runs on its CPUs." };

	if (culprit && culprit->time_ns > victim->counts.part_ns[KS_PART_STEAL] / 2) {
		blame = blame_task(c, victim, culprit);
		rival = find_rival(c, victim, culprit);
	} else if (culprit) {
		blame = blame_group(c, victim, culprit);
	}

	const char *finding = rival ? tell_of_rivals(c, victim, rival, culprit->cpu)
				    : ks_case_format(c, "%s waits %.0f%% of the time%s",
						     ks_vcpu_label(c->summary, victim), 100 * share,
						     blame.phrase);
	double idle_share;
	int32_t spare = find_spare_cpu(c->summary->budget, &idle_share);

	if (spare >= 0 && culprit && culprit->task.tid && culprit->cpu != spare) {
		finding = ks_case_format(c, "%s, while CPU %d is %.0f%% idle", finding, spare,
					 100 * idle_share);
		blame.advice = ks_case_format(
			c, "%s `taskset -pc %d` shows whether the vCPU may run on CPU %d.",
			blame.advice, victim->tid, spare);
	}
	return (struct ks_cause){ .share = share,
				  .subject = blame.subject,
				  .finding = ks_case_format(c, "%s.", finding),
				  .detail = tell_waits(c, victim),
				  .advice = blame.advice };
}

void ks_check_steal(struct ks_case *c)
{
	if (!ks_case_require_vcpus(c))
		return;

	struct ks_sufferer worst = ks_find_sufferer(c, stolen_ns);

	if (worst.share >= MIN_SHARE)
		ks_case_add(c, explain(c, worst.vcpu, worst.share));
}
