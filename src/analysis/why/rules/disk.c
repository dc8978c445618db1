/* disk.c - the guest waits for a block device, by its own statistics. */
#include <inttypes.h>

#include "analysis/vcpu/thread_roles.h"
#include "analysis/why/rules.h"
#include "analysis/why/rules/disk_case.h"
#include "analysis/why/rules/memory_case.h"

/* A slow disk matters if tasks wait for it for this share of the time, and any disk at the second.
 */
#define MIN_SLOW_SHARE 0.2
#define MIN_SHARE 0.5
#define SLOW_NS (5 * KS_NS_PER_MS)
/* No task sleeps for asynchronous requests, so a disk also matters if it is this busy and this
 * slow. */
#define MIN_BUSY_SHARE 0.8
#define BUSY_LATENCY_NS KS_NS_PER_MS
/* A vCPU that another task has preempted waits about this long. */
#define TIME_SLICE_NS (3 * KS_NS_PER_MS)
#define GUEST_PAGE_BYTES 4096

/*
 * The guest's clock runs on while the host keeps a vCPU from taking a completion. That makes any
 * disk look slow, but it can add only one wait to each request.
 */
static uint64_t vcpu_delay_ns(const struct ks_case *c, const struct ks_io_counts *counts)
{
	uint64_t waited_ns = 0, stopped_ns = c->vcpus ? counts->stalled_ns : 0;

	for (size_t i = 0; c->vcpus && i < c->vcpus->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = c->vcpus->vcpus[i];
		const uint64_t *part_ns = vcpu->counts.part_ns;
		uint64_t wait_ns = KS_MAX(vcpu->wakeup_ns.sum / KS_MAX(vcpu->wakeup_ns.count, 1),
					  TIME_SLICE_NS);
		uint64_t stolen_ns =
			KS_MIN(part_ns[KS_PART_STEAL], ks_io_requests(counts) * wait_ns);

		waited_ns = KS_MAX(waited_ns, stolen_ns + part_ns[KS_PART_THROTTLED]);
		stopped_ns = KS_MIN(stopped_ns, part_ns[KS_PART_BLOCKED]);
	}
	return waited_ns + stopped_ns;
}

static const char *describe(struct ks_case *c, const struct ks_io_device *disk,
			    const struct ks_io_backend *backend)
{
	const struct ks_io_counts *counts = &disk->counts;
	uint64_t requests = ks_io_requests(counts);
	double seconds = (double)counts->span_ns / KS_NS_PER_S, rate = (double)requests / seconds;
	double kib = (double)(counts->read_bytes + counts->written_bytes) / 1024 / seconds;
	const char *work =
		requests ? ks_case_format(
				   c,
				   "By the guest's own statistics, %s completed %.*f requests and "
				   "%.*f KiB a second. Each took %s, with %.1f in flight.",
				   disk->about.name, KS_MAX(ks_rate_decimals(rate), 1), rate,
				   ks_rate_decimals(kib), kib,
				   ks_case_time(c, (double)counts->wait_ns / (double)requests),
				   ks_io_in_flight(counts))
			 : ks_case_format(c,
					  "By the guest's own statistics, %s completed no request, "
					  "with %" PRIu32 " in flight.",
					  disk->about.name, counts->max_in_flight);
	/* The first reading may reach back before the chosen time. */
	uint64_t stalled_ns = KS_MIN(counts->stalled_ns, c->duration_ns);
	const char *stall = requests && stalled_ns >= KS_NS_PER_S
				    ? ks_case_format(c, " None was completed in the last %s.",
						     ks_case_time(c, (double)stalled_ns))
				    : "";

	return ks_case_format(c, "%s%s%s", work, stall,
			      backend && backend->tid > 0
				      ? ks_case_format(c, " The thread %s (%d) serves it.",
						       backend->comm, backend->tid)
				      : "");
}

/* ---- Causes that make a disk slow or busy ---- */

static bool has_thread_of(const struct ks_cause *backend, const struct ks_io_vm *vm,
			  const struct ks_io_device *disk)
{
	for (size_t i = 0; i < backend->thread_count; i++)
		if (ks_disk_is_served_by(vm, disk, backend->threads[i]->tid))
			return true;
	return false;
}

/*
 * A thread that is starved or saturated never sleeps, so no doorbell wakes it. It then is the only
 * one that may serve a disk, or the only one of those that raises interrupts.
 */
static struct ks_cause *only_suspect(struct ks_case *c)
{
	struct ks_cause *found[2] = { NULL };
	size_t counts[2] = { 0 };

	KS_VEC_FOR_EACH(cause, &c->causes) {
		if (!cause->thread_count || ks_thread_role(cause->threads[0]) == KS_ROLE_VHOST)
			continue;

		bool interrupts = cause->threads[0]->thread.interrupts;

		found[interrupts] = cause;
		counts[interrupts]++;
	}
	return counts[true] == 1		     ? found[true]
	       : !counts[true] && counts[false] == 1 ? found[false]
						     : NULL;
}

static struct ks_cause *backend_cause(struct ks_case *c, const struct ks_io_vm *vm,
				      const struct ks_io_device *disk)
{
	if (!ks_disk_backend(vm, disk))
		return only_suspect(c);
	KS_VEC_FOR_EACH(cause, &c->causes)
		if (has_thread_of(cause, vm, disk))
			return cause;
	return NULL;
}

static double per_second(uint64_t count, uint64_t span_ns)
{
	return count == KS_NO_COUNTER ? 0 : ks_share_of(count, span_ns) * KS_NS_PER_S;
}

/* The pages that the guest reads back must be much of what the disk reads, and the other way round.
 */
static struct ks_cause *memory_cause(struct ks_case *c, const struct ks_io_counts *counts)
{
	struct ks_cause *cause = ks_case_find(c, KS_CAUSE_GUEST_MEMORY);

	if (!cause)
		return NULL;

	const struct ks_guest_pressure_chunk *sum =
		&ks_case_vcpu_memory(c, c->vcpus->vcpus[0])->vm->pressure;
	double missed =
		per_second(sum->swap_ins, sum->span_ns) + per_second(sum->refaults, sum->span_ns);
	double read = per_second(counts->read_bytes / GUEST_PAGE_BYTES, counts->span_ns);

	return read > 0 && missed >= read / 2 && read >= missed / 4 ? cause : NULL;
}

/* Much of the rest is then the time that the requests would take anyway. */
static struct ks_cause *if_it_explains(struct ks_cause *cause, double share)
{
	return cause && cause->share >= share / 3 ? cause : NULL;
}

/* ---- The verdict ---- */

static void add_cause(struct ks_case *c, const struct ks_io_vm *vm, const struct ks_io_device *disk,
		      double share, bool is_awaited)
{
	const char *name = disk->about.name;
	const char *state = ks_case_format(c,
					   is_awaited ? "waits for its disk %s %.0f%% of the time"
						      : "keeps its disk %s busy %.0f%% of the time",
					   name, 100 * share);
	struct ks_cause *deeper = if_it_explains(backend_cause(c, vm, disk), share)
					  ?: if_it_explains(memory_cause(c, &disk->counts), share);

	if (deeper) {
		deeper->detail = ks_case_format(c, "%s So the guest %s. %s", deeper->detail, state,
						describe(c, disk, NULL));
		return;
	}
	ks_case_add(c,
		    (struct ks_cause){
			    .share = share,
			    .subject = name,
			    .finding = ks_case_format(c, "%s %s.", c->label, state),
			    .detail = ks_case_format(
				    c, "%s%s", describe(c, disk, ks_disk_backend(vm, disk)),
				    is_awaited || !disk->counts.watched_ns
					    ? ""
					    : " Its tasks seldom sleep for those requests, so they "
					      "are asynchronous, or writeback."),
			    .advice =
				    "Look for a limit on that disk: `virsh blkdeviotune`, the "
				    "drive's throttling, or io.max in the VM's cgroup. If there is "
				    "none, `iostat -x` on the host shows whether the storage "
				    "behind it is slow. `kvmscope ps --stacks` shows who waits.",
		    });
}

static void check_one(struct ks_case *c, const struct ks_io_vm *vm, const struct ks_io_device *disk)
{
	const struct ks_io_counts *counts = &disk->counts;
	double busy = ks_share_of(ks_gain(ks_io_busy_ns(counts), vcpu_delay_ns(c, counts)),
				  counts->span_ns);
	double awaited = busy * ks_share_of(counts->awaited_ns, counts->watched_ns);
	double least = ks_disk_is_slower(counts, SLOW_NS) ? MIN_SLOW_SHARE : MIN_SHARE;

	if (awaited >= least)
		add_cause(c, vm, disk, awaited, true);
	else if (busy >= MIN_BUSY_SHARE && ks_disk_is_slower(counts, BUSY_LATENCY_NS))
		add_cause(c, vm, disk, busy, false);
	else if (busy >= least && !counts->watched_ns)
		ks_case_unchecked(c,
				  "its disk %s is busy %.0f%% of the time, but nothing shows "
				  "whether a task waits for it",
				  disk->about.name, 100 * busy);
}

void ks_check_disk(struct ks_case *c)
{
	if (!ks_case_require(c, &ks_io_analysis))
		return;

	const struct ks_io_vm *vm = ks_case_devices(c);

	if (!vm || !vm->was_read) {
		ks_case_unchecked(c, "%s", ks_io_why_unread(vm ?: &(struct ks_io_vm){ 0 }));
		return;
	}
	KS_VEC_FOR_EACH(item, &vm->devices) {
		const struct ks_io_device *disk = *item;
		const char *name = disk->about.name;

		if (!ks_is_real_disk(disk))
			continue;
		if (!disk->about.is_counted)
			ks_case_unchecked(c, "the statistics of its disk %s were not found", name);
		else if (disk->has_iostats_off)
			ks_case_unchecked(c,
					  "it does not count the requests of its disk %s; set "
					  "/sys/block/%s/queue/iostats to 1 in the guest",
					  name, name);
		else if (disk->counts.span_ns < KS_MIN_JUDGED_NS)
			ks_case_unchecked(c, "the statistics of its disk %s cover too little time",
					  name);
		else
			check_one(c, vm, disk);
	}
}
