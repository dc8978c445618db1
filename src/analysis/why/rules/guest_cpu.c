/* guest-cpu: the host gives a vCPU all the time there is, and the guest uses it up. */
#include "analysis/why/guest_tasks.h"
#include "analysis/why/rules.h"
#include "analysis/why/rules/sufferer.h"

#define MIN_SHARE 0.85
#define MIN_SAMPLES 10
/* A vCPU that loses this much may be busy only with the backlog. */
#define MAX_LOST_SHARE 0.10

static const struct ks_vcpu_samples *samples_of(const struct ks_case *c,
						const struct ks_vcpu_account *vcpu)
{
	const struct ks_guest_tasks *tasks = ks_case_state(c, &ks_guest_tasks_analysis);

	return tasks ? ks_guest_tasks_of(tasks, vcpu->vm_pid, vcpu->tid) : NULL;
}

static bool knows_tasks(const struct ks_vcpu_samples *samples)
{
	return samples->with_task >= MIN_SAMPLES && samples->with_task > samples->all / 2;
}

/* A guest with idle=poll, haltpoll or MWAIT idles without leaving its CPU. */
static uint64_t busy_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	const struct ks_vcpu_samples *samples = samples_of(c, vcpu);
	uint64_t running_ns = ks_case_unclaimed_ns(c, vcpu, KS_PART_GUEST) +
			      ks_case_unclaimed_ns(c, vcpu, KS_PART_KVM) +
			      ks_case_unclaimed_ns(c, vcpu, KS_PART_VMM);
	const uint64_t *part_ns = vcpu->counts.part_ns;
	uint64_t lost_ns = ks_wall_ns(part_ns) - part_ns[KS_PART_POLL] - part_ns[KS_PART_IDLE] -
			   part_ns[KS_PART_UNKNOWN] - running_ns;

	if (ks_share_of_vcpu(vcpu, lost_ns) >= MAX_LOST_SHARE)
		return 0;
	if (!samples || !knows_tasks(samples))
		return running_ns;
	return (uint64_t)((double)running_ns *
			  (1 - ks_share_of(samples->of_idle_task, samples->with_task)));
}

static const struct ks_task_samples *busiest_task(const struct ks_vcpu_samples *samples)
{
	const struct ks_task_samples *busiest = NULL;

	KS_MAP_FOR_EACH(slot, &samples->by_comm) {
		const struct ks_task_samples *task = slot->value;

		if (!busiest || (KS_COMPARE(task->samples, busiest->samples)
					 ?: strcmp(busiest->comm, task->comm)) > 0)
			busiest = task;
	}
	return busiest;
}

static const char *tell_spread(struct ks_case *c)
{
	size_t busy = 0, count = c->vcpus->vcpu_count;

	for (size_t i = 0; i < count; i++)
		busy += ks_share_of_vcpu(c->vcpus->vcpus[i], busy_ns(c, c->vcpus->vcpus[i])) >=
			MIN_SHARE;
	if (count == 1)
		return "More vCPUs help if the work can be spread.";
	if (busy == count)
		return "All its vCPUs are busy, so more of them may help.";
	return ks_case_format(c, "With %zu of its %zu vCPUs busy, more of them would not help.",
			      busy, count);
}

static void add_cause(struct ks_case *c, struct ks_sufferer worst,
		      const struct ks_vcpu_samples *samples)
{
	const struct ks_task_samples *task = knows_tasks(samples) ? busiest_task(samples) : NULL;
	const char *busiest = "";

	if (task)
		busiest = ks_case_format(
			c, "; %s%s takes %.0f%% of that", task->comm,
			task->pid < 0 ? "" : ks_case_format(c, " (pid %d in the guest)", task->pid),
			ks_percent_of(task->samples, samples->with_task - samples->of_idle_task));
	ks_case_add(c,
		    (struct ks_cause){
			    .share = worst.share,
			    .subject = task && *task->comm ? task->comm
							   : ks_vcpu_subject(c, worst.vcpu->vcpu,
									     worst.vcpu->tid),
			    .finding = ks_case_format(
				    c, "%s is busy with its guest's own work %.0f%% of the time%s.",
				    worst.label, 100 * worst.share, busiest),
			    .detail = ks_case_format(
				    c, "%sOf its samples, %.0f%% are in user space.",
				    c->has_incident ? "" : "The host does not hold it back. ",
				    ks_percent_of(samples->in_user_space, samples->all)),
			    .advice = ks_case_format(
				    c, "See what it runs with `kvmscope top -p %d`. %s", c->pid,
				    tell_spread(c)),
		    });
}

void ks_check_guest_cpu(struct ks_case *c)
{
	/* A guest that is short of memory spends its time on reclaiming. */
	if (!ks_case_require_vcpus(c) || ks_case_find(c, KS_CAUSE_GUEST_MEMORY))
		return;

	struct ks_sufferer worst = ks_find_sufferer(c, busy_ns);

	if (worst.share < MIN_SHARE || !ks_case_require(c, &ks_guest_tasks_analysis))
		return;

	const struct ks_vcpu_samples *samples = samples_of(c, worst.vcpu);

	if (!samples || samples->all < MIN_SAMPLES)
		ks_case_unchecked(c, "%s hardly halts, but too few samples show what it runs",
				  worst.label);
	else if (knows_tasks(samples) || samples->in_user_space > samples->all / 2)
		add_cause(c, worst, samples);
	else
		ks_case_unchecked(
			c,
			"%s hardly halts, but without the guest's tasks, work in its kernel "
			"looks the same as an idle loop",
			worst.label);
}
