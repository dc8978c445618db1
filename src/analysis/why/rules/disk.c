/* disk.c - the guest waits for a block device, by its own statistics. */
#include <inttypes.h>

#include "analysis/io/io_tracker.h"
#include "analysis/why/rules.h"

/* A slow disk matters if it is busy for this share of the time, and any disk at the second. */
#define MIN_SLOW_SHARE 0.2
#define MIN_SHARE 0.5
#define SLOW_NS (5 * KS_NS_PER_MS)
/* A vCPU that another task has preempted waits about this long. */
#define TIME_SLICE_NS (3 * KS_NS_PER_MS)

static const struct ks_io_vm *find_vm(const struct ks_case *c, const struct ks_io_reading *reading)
{
	KS_VEC_FOR_EACH(vm, &reading->vms)
		if ((*vm)->pid == c->pid && !strcmp((*vm)->name, c->name))
			return *vm;
	return NULL;
}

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
	double seconds = (double)counts->span_ns / KS_NS_PER_S;
	const char *work =
		requests ? ks_case_format(
				   c,
				   "By the guest's own statistics, %s completed %.1f requests and "
				   "%.0f KiB a second. Each took %s, with %.1f in flight.",
				   disk->about.name, (double)requests / seconds,
				   (double)(counts->read_bytes + counts->written_bytes) / 1024 /
					   seconds,
				   ks_case_time(c, (double)counts->wait_ns / (double)requests),
				   ks_io_in_flight(counts))
			 : ks_case_format(c,
					  "By the guest's own statistics, %s completed no request, "
					  "with %" PRIu32 " in flight.",
					  disk->about.name, counts->max_in_flight);
	const char *stall = requests && counts->stalled_ns >= KS_NS_PER_S
				    ? ks_case_format(c, " None was completed in the last %s.",
						     ks_case_time(c, (double)counts->stalled_ns))
				    : "";

	return ks_case_format(c, "%s%s%s", work, stall,
			      backend ? ks_case_format(c, " The thread %s (%d) serves it.",
						       backend->comm, backend->tid)
				      : "");
}

/* Returns the cause so far that makes this disk slow or busy, or NULL. */
static struct ks_cause *deeper_cause(struct ks_case *c, const struct ks_io_backend *backend)
{
	KS_VEC_FOR_EACH(cause, &c->causes)
		if (backend && cause->kind == KS_CAUSE_BACKEND &&
		    !strcmp(cause->subject, backend->comm))
			return cause;
	return ks_case_find(c, KS_CAUSE_GUEST_MEMORY);
}

static bool matters(double share, const struct ks_io_counts *counts)
{
	bool is_slow =
		counts->wait_ns + counts->stalled_wait_ns >= ks_io_requests(counts) * SLOW_NS;

	return share >= (is_slow ? MIN_SLOW_SHARE : MIN_SHARE);
}

static void check_one(struct ks_case *c, const struct ks_io_vm *vm, const struct ks_io_device *disk)
{
	const struct ks_io_counts *counts = &disk->counts;
	const struct ks_io_device *controller = ks_io_controller_of(vm, disk);
	const struct ks_io_backend *backend =
		controller && controller->backends.len ? controller->backends.list : NULL;
	uint64_t busy_ns = ks_io_busy_ns(counts);
	double share =
		ks_share_of(busy_ns - KS_MIN(busy_ns, vcpu_delay_ns(c, counts)), counts->span_ns);
	struct ks_cause *deeper = deeper_cause(c, backend);

	if (!matters(share, counts))
		return;
	/* Much of the rest is then the time that the requests would take anyway. */
	if (deeper && deeper->share >= share / 3) {
		deeper->detail = ks_case_format(
			c, "%s%sSo the guest waits for its disk %s %.0f%% of the time. %s",
			deeper->detail ?: "", deeper->detail ? " " : "", disk->about.name,
			100 * share, describe(c, disk, NULL));
		return;
	}
	ks_case_add(
		c,
		(struct ks_cause){
			.share = share,
			.subject = disk->about.name,
			.finding = ks_case_format(c, "%s waits for its disk %s %.0f%% of the time.",
						  c->label, disk->about.name, 100 * share),
			.detail = describe(c, disk, backend),
			.advice = "Look for a limit on that disk: `virsh blkdeviotune`, the "
				  "drive's throttling, or io.max in the VM's cgroup. If there is "
				  "none, `iostat -x` on the host shows whether the storage "
				  "behind it is slow. `kvmscope ps --stacks` shows who waits.",
		});
}

void ks_check_disk(struct ks_case *c)
{
	const struct ks_io_reading *reading = ks_case_require(c, &ks_io_analysis);

	if (!reading)
		return;

	const struct ks_io_vm *vm = find_vm(c, reading);

	if (!vm || !vm->was_read) {
		ks_case_unchecked(c, "%s", ks_io_why_unread(vm ?: &(struct ks_io_vm){ 0 }));
		return;
	}
	KS_VEC_FOR_EACH(item, &vm->devices) {
		const struct ks_io_device *disk = *item;

		if (disk->about.kind != KS_DEVICE_DISK || disk->about.is_stacked)
			continue;
		if (!disk->about.is_counted)
			ks_case_unchecked(c, "the statistics of its disk %s were not found",
					  disk->about.name);
		else if (disk->counts.span_ns < KS_MIN_JUDGED_NS)
			ks_case_unchecked(c, "the statistics of its disk %s cover too little time",
					  disk->about.name);
		else
			check_one(c, vm, disk);
	}
}
