/* backend: a thread that serves the guest's devices gets no CPU, or has more work than it can do.
 */
#include <inttypes.h>

#include "analysis/vcpu/thread_roles.h"
#include "analysis/why/rules.h"
#include "analysis/why/rules/disk_case.h"

/* A thread that shares a CPU with its own busy vCPU waits for a time slice now and then. */
#define MIN_STARVED_SHARE 0.20
#define MIN_SATURATED_SHARE 0.85
/* From this share on, a thread is starved too badly to show whom it serves. */
#define MIN_STOPPED_SHARE 0.90
/* A thread that polls is busy with no work. One with work is kicked, or interrupts, this often. */
#define MIN_SIGNALS_PER_S 10
/* Large requests give fewer of those, but then a vCPU idles for I/O for this share of its time. */
#define MIN_IO_SHARE 0.10
/*
 * A QEMU iothread spins for up to 32 µs after each event. That fills its time only at a rate far
 * above this one. It is then saturated only if a disk of its has so long a queue, or so high a
 * latency.
 */
#define POLLING_SIGNALS_PER_S 5000
#define MIN_QUEUE 16
#define MIN_LATENCY_NS KS_NS_PER_MS

struct suspect {
	const struct ks_vcpu_account *thread;
	double share;
	uint64_t steal_ns, throttled_ns; /* both are 0 if it is saturated */
};

static uint64_t signals_of(const struct ks_vcpu_account *thread)
{
	return thread->thread.kicks + thread->thread.interrupts;
}

/* Workers are woken by another thread, and vhost's guest may poll. */
static bool serves_guest(const struct ks_vcpu_account *thread, enum ks_thread_role role,
			 double starved)
{
	if (role == KS_ROLE_MIGRATION)
		return false;
	return signals_of(thread) || role == KS_ROLE_IO || role == KS_ROLE_WORKER ||
	       role == KS_ROLE_VHOST || (role == KS_ROLE_MAIN && starved >= MIN_STOPPED_SHARE);
}

/* The time that an idle CPU takes to wake up is the price of any request. */
static uint64_t stolen_ns(const struct ks_vcpu_account *thread)
{
	uint64_t steal_ns = thread->counts.part_ns[KS_PART_STEAL];

	KS_VEC_FOR_EACH(culprit, &thread->culprits)
		if (!culprit->task.tid)
			steal_ns -= KS_MIN(steal_ns, culprit->time_ns);
	return steal_ns;
}

/* A quota that also holds the vCPUs is listed already. */
static uint64_t throttled_ns(struct ks_case *c, const struct ks_vcpu_account *thread)
{
	const struct ks_cause *quota = ks_case_find(c, KS_CAUSE_QUOTA);

	if (quota && (!thread->quota_cgroup || !strcmp(quota->subject, thread->quota_cgroup)))
		return 0;
	return thread->counts.part_ns[KS_PART_THROTTLED];
}

static bool waits_for_io(const struct ks_vm_summary *vm)
{
	for (size_t i = 0; i < vm->vcpu_count; i++) {
		const struct ks_vcpu_counts *counts = &vm->vcpus[i]->counts;

		if (ks_share_of(counts->idle_io_ns, ks_wall_ns(counts->part_ns)) >= MIN_IO_SHARE)
			return true;
	}
	return false;
}

static bool has_work(struct ks_case *c, const struct ks_vcpu_account *thread,
		     enum ks_thread_role role, uint64_t span_ns)
{
	/* The main loop does the work of a balloon, and some of a migration's. */
	if (role == KS_ROLE_MAIN &&
	    (ks_case_find(c, KS_CAUSE_BALLOON) || ks_case_find(c, KS_CAUSE_MIGRATION)))
		return false;
	if (role == KS_ROLE_VHOST || (signals_of(thread) && waits_for_io(c->vcpus)))
		return true;
	return (double)signals_of(thread) >= MIN_SIGNALS_PER_S * (double)span_ns / KS_NS_PER_S;
}

static bool may_poll(const struct ks_case *c, enum ks_thread_role role)
{
	bool is_qemu = !c->vm || !c->vm->vmm || !strcmp(c->vm->vmm, "qemu");

	return is_qemu && (role == KS_ROLE_IO || role == KS_ROLE_OTHER);
}

/* A disk whose doorbells woke nobody has a thread that never sleeps, as this one. */
static bool falls_behind(struct ks_case *c, const struct ks_vcpu_account *thread, uint64_t span_ns)
{
	const struct ks_io_vm *vm = ks_case_devices(c);
	bool has_disk = false;

	for (size_t i = 0; vm && i < vm->devices.len; i++) {
		const struct ks_io_device *disk = vm->devices.items[i];
		const struct ks_io_counts *counts = &disk->counts;

		if (!ks_is_real_disk(disk) || disk->has_iostats_off || !ks_io_busy_ns(counts) ||
		    (ks_disk_backend(vm, disk) && !ks_disk_is_served_by(vm, disk, thread->tid)))
			continue;
		if (ks_io_in_flight(counts) >= MIN_QUEUE ||
		    ks_disk_is_slower(counts, MIN_LATENCY_NS))
			return true;
		has_disk = true;
	}
	if (has_disk)
		return false;
	if (ks_share_of(signals_of(thread), span_ns) * KS_NS_PER_S < POLLING_SIGNALS_PER_S)
		return true;
	ks_case_unchecked(c,
			  "its thread %s hardly sleeps, but without the statistics of its disks, "
			  "work looks the same as polling",
			  ks_thread_name(c->summary, thread));
	return false;
}

/* The share is 0 if nothing is wrong with @thread. It is of the whole span, however short its life.
 */
static struct suspect examine(struct ks_case *c, const struct ks_vcpu_account *thread,
			      enum ks_thread_role role, uint64_t span_ns)
{
	struct suspect starved = { thread, .steal_ns = stolen_ns(thread),
				   .throttled_ns = throttled_ns(c, thread) };
	double running = ks_share_of(thread->counts.part_ns[KS_THREAD_RUNNING], span_ns);

	starved.share = ks_share_of(starved.steal_ns + starved.throttled_ns, span_ns);
	if (!serves_guest(thread, role, starved.share))
		return (struct suspect){ 0 };
	if (starved.share >= MIN_STARVED_SHARE)
		return starved;
	if (running >= MIN_SATURATED_SHARE && has_work(c, thread, role, span_ns) &&
	    (!may_poll(c, role) || falls_behind(c, thread, span_ns)))
		return (struct suspect){ thread, .share = running };
	return (struct suspect){ 0 };
}

/* ---- Words ---- */

static void explain_quota(struct ks_case *c, const struct ks_vcpu_account *thread, const char *name,
			  struct ks_cause *cause)
{
	cause->finding = ks_case_format(
		c, "%s waits for a CPU %.0f%% of the time, mostly throttled by %s.", name,
		100 * cause->share,
		thread->quota_cgroup
			? ks_case_format(c, "the CPU quota of the cgroup %s", thread->quota_cgroup)
			: "a CPU quota");
	cause->advice = "Raise that quota. Under libvirt it is the domain's iothread_quota or "
			"emulator_quota.";
}

static void explain_steal(struct ks_case *c, const struct ks_vcpu_account *thread, const char *name,
			  struct ks_cause *cause)
{
	const struct ks_culprit *culprit = NULL;
	const char *behind = "";

	KS_VEC_FOR_EACH(each, &thread->culprits)
		if (each->task.tid && (!culprit || each->time_ns > culprit->time_ns))
			culprit = each;
	if (culprit)
		behind = ks_case_format(
			c, ", %s %s%s",
			culprit->time_ns > stolen_ns(thread) / 2 ? "mostly behind"
								 : "behind several tasks, such as",
			ks_culprit_label(c->summary, &culprit->task),
			culprit->cpu < 0 ? "" : ks_case_format(c, " on CPU %d", culprit->cpu));
	cause->finding = ks_case_format(c, "%s waits for a CPU %.0f%% of the time%s.", name,
					100 * cause->share, behind);
	cause->advice = ks_case_format(c,
				       "Give it a CPU that is free, with `taskset -pc CPUS %d` or "
				       "libvirt's iothreadpin or "
				       "emulatorpin, or move what competes with it.",
				       thread->tid);
}

static const char *advise_on_load(struct ks_case *c, const struct ks_vcpu_account *thread)
{
	static const char *const advice[KS_ROLE_COUNT] = {
		[KS_ROLE_MAIN] = "Move the busiest devices to threads of their own: disks to "
				 "iothreads, and network interfaces to vhost-net.",
		[KS_ROLE_IO] =
			"Spread its devices, or their queues, over more threads. A QEMU iothread "
			"also polls between requests that come fast, unless its poll-max-ns is 0.",
		[KS_ROLE_VHOST] =
			"Give the interface more queues, each of which gets a vhost thread.",
	};

	return ks_case_format(c, "%s `kvmscope top --host --tid %d` shows where its time goes.",
			      advice[ks_thread_role(thread)]
				      ?: "Spread its devices, or their queues, over more threads.",
			      thread->tid);
}

static const char *tell_numbers(struct ks_case *c, const struct suspect *suspect, size_t alike)
{
	const struct ks_vcpu_account *thread = suspect->thread;
	const uint64_t *part_ns = thread->counts.part_ns;
	const char *text = ks_case_format(
		c, "Thread %d ran for %s and waited for %s.", thread->tid,
		ks_case_time(c, (double)part_ns[KS_THREAD_RUNNING]),
		ks_case_time(c, (double)(part_ns[KS_PART_STEAL] + part_ns[KS_PART_THROTTLED])));

	if (signals_of(thread))
		text = ks_case_format(
			c, "%s Kicks from the guest: %" PRIu64 ". Interrupts to it: %" PRIu64 ".",
			text, thread->thread.kicks, thread->thread.interrupts);
	if (alike > 1)
		text = ks_case_format(c, "%s It is the worst of %zu such threads.", text, alike);
	return text;
}

/* @suspects have one role. Only the worst is told of, since a pool's workers all fare alike. */
static void add_cause(struct ks_case *c, const struct suspect *suspects, size_t count)
{
	const struct ks_vcpu_account **threads = ks_arena_alloc(c->arena, count * sizeof(void *));
	const struct suspect *suspect = suspects;
	const struct ks_vcpu_account *thread = suspect->thread;
	struct ks_cause cause = { .share = KS_MIN(suspect->share, 1.0),
				  .subject = ks_thread_name(c->summary, thread),
				  .detail = tell_numbers(c, suspect, count),
				  .threads = threads,
				  .thread_count = count };
	const char *name = ks_case_format(
		c, "%s's %s %s", c->label,
		ks_thread_role(thread) == KS_ROLE_MAIN ? "main thread" : "thread", cause.subject);

	for (size_t i = 0; i < count; i++)
		threads[i] = suspects[i].thread;
	if (suspect->throttled_ns > suspect->steal_ns) {
		explain_quota(c, thread, name, &cause);
	} else if (suspect->steal_ns) {
		explain_steal(c, thread, name, &cause);
	} else {
		cause.finding = ks_case_format(c, "%s is saturated: it runs %.0f%% of the time.",
					       name, 100 * cause.share);
		cause.advice = advise_on_load(c, thread);
	}
	ks_case_add(c, cause);
}

static int compare_suspects(const void *left, const void *right)
{
	const struct suspect *a = left, *b = right;

	return KS_COMPARE(b->share, a->share) ?: KS_COMPARE(a->thread->serial, b->thread->serial);
}

static void check_role(struct ks_case *c, enum ks_thread_role role, uint64_t span_ns)
{
	KS_VEC(struct suspect) suspects = { 0 };

	KS_VEC_FOR_EACH(thread, &c->vcpus->threads) {
		if (ks_thread_role(*thread) != role)
			continue;

		struct suspect suspect = examine(c, *thread, role, span_ns);

		if (suspect.thread)
			KS_VEC_PUSH(&suspects, suspect);
	}
	KS_VEC_SORT(&suspects, compare_suspects);
	if (suspects.len)
		add_cause(c, suspects.items, suspects.len);
	free(suspects.items);
}

void ks_check_backend(struct ks_case *c)
{
	uint64_t span_ns = 0;

	if (!ks_case_require_vcpus(c))
		return;
	if (!c->vcpus->threads.len)
		ks_case_unchecked(c, "no thread of its VMM was seen other than its vCPUs");
	else if (!c->summary->budget->knows_wakes)
		ks_case_unchecked(
			c, "without sched_waking and kvm_vcpu_wakeup events, only a thread's name "
			   "tells whether it serves the guest; `kvmscope why` records them");
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		span_ns = KS_MAX(span_ns, ks_wall_ns(c->vcpus->vcpus[i]->counts.part_ns));
	if (span_ns < KS_MIN_JUDGED_NS)
		return;
	for (enum ks_thread_role role = 0; role < KS_ROLE_COUNT; role++)
		check_role(c, role, span_ns);
}
