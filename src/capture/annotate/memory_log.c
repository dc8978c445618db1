#include "capture/annotate/memory_log.h"

#include <glob.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/annotate/clock_marker.h"
#include "capture/annotate/slot_watch.h"
#include "capture/host/memory_counters.h"
#include "capture/host/process.h"
#include "capture/record/recorder.h"

/* Readings come at most this often, and with many vCPUs less often. */
#define MIN_PAUSE_NS (100 * KS_NS_PER_MS)
#define PAUSE_NS_PER_VCPU KS_NS_PER_MS
/* A VM that has not changed is still written this often: a kworker's faults leave no trace in it.
 */
#define MAX_SILENCE_NS KS_NS_PER_S
#define CGROUP_CHECK_NS KS_NS_PER_S
/* NTP may slew CLOCK_MONOTONIC by 5 ms against the events' clock in this time. */
#define CLOCK_CHECK_NS (10 * KS_NS_PER_S)
/* The page tables of VMMs are walked for this long in all, and none of more than this size. */
#define MAX_WALK_NS (200 * KS_NS_PER_MS)
#define MAX_WALKED_BYTES (UINT64_C(16) << 30)

/* What was last written of a VM. */
struct logged_vm {
	char *debugfs_folder; /* NULL if it has none that gives page sizes */
	uint64_t written_ns;  /* 0 if the present recording has nothing yet */
	uint64_t next_cgroup_check_ns;
	struct ks_vm_memory_chunk sizes;
	struct ks_vcpu_faults_chunk faults;	     /* of all its threads */
	KS_VEC(struct ks_vcpu_faults_chunk) threads; /* as in the VM's list of vCPUs */
	struct ks_bpf_advice advice;
};

struct memory_log {
	struct ks_recorder *recorder;
	struct ks_slot_watch *slots; /* NULL where @obstacle says why not */
	struct ks_error obstacle;
	struct ks_map vms;	  /* by serial */
	uint64_t clock_offset_ns; /* the events' clock less CLOCK_MONOTONIC */
	uint64_t next_reading_ns, next_clock_check_ns, walked_ns;

	/* These describe the reading under way. */
	struct ks_buf *out;
	uint64_t id;
	bool has_host_totals, is_checkpoint, is_last;
};

static void drop_vms(struct memory_log *log)
{
	KS_MAP_FOR_EACH(slot, &log->vms) {
		struct logged_vm *logged = slot->value;

		free(logged->debugfs_folder);
		free(logged->threads.items);
		free(logged);
	}
	ks_map_fini(&log->vms);
}

static void check_clock(struct memory_log *log)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC), date_ns = ks_clock_ns(CLOCK_REALTIME);
	struct ks_clock_chunk mark;

	if (now_ns < log->next_clock_check_ns)
		return;
	log->next_clock_check_ns = now_ns + CLOCK_CHECK_NS;
	if (ks_clock_mark_take(&ks_recorder_counters(log->recorder)->list.items->attr->perf, &mark))
		log->clock_offset_ns = mark.time_ns - (mark.wall_ns - date_ns) - now_ns;
}

/* Each VM has a folder named "THREAD-DESCRIPTOR", after the thread that created it. */
static char *find_debugfs_folder(const struct ks_vms *vms, int32_t pid)
{
	KS_SCOPED(ks_ints) tids = { 0 };
	char *folder = NULL;

	if (vms->debugfs && *vms->debugfs)
		ks_list_numbered(&tids, "/proc/%d/task", pid);
	for (size_t i = 0; i < tids.len && !folder; i++) {
		KS_AUTO_FREE char *pattern = ks_format("%s/kvm/%d-*", vms->debugfs, tids.items[i]);
		glob_t found;

		if (glob(pattern, GLOB_NOSORT, NULL, &found))
			continue;
		folder = ks_strdup(found.gl_pathv[0]);
		globfree(&found);
	}
	return folder;
}

static void read_page_sizes(struct memory_log *log, struct logged_vm *logged,
			    struct ks_vm_memory_chunk *sizes)
{
	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC);

	sizes->huge_bytes = sizes->small_bytes = KS_NO_COUNTER;
	if (logged->debugfs_folder && ks_read_kvm_page_sizes(logged->debugfs_folder, sizes))
		return;
	free(KS_TAKE(logged->debugfs_folder));
	if (!log->is_last || log->walked_ns >= MAX_WALK_NS ||
	    sizes->anonymous_bytes + sizes->shared_bytes + sizes->file_bytes > MAX_WALKED_BYTES)
		return;
	ks_read_host_page_sizes(sizes);
	log->walked_ns += ks_clock_ns(CLOCK_MONOTONIC) - start_ns;
}

static void put_threads(struct memory_log *log, struct logged_vm *logged, const struct ks_vm *vm,
			uint64_t time_ns)
{
	while (logged->threads.len < vm->vcpus.len)
		KS_VEC_ADD(&logged->threads);
	for (size_t i = 0; i < vm->vcpus.len; i++) {
		struct ks_vcpu_faults_chunk now = { vm->pid, .tid = vm->vcpus.items[i].tid };
		struct ks_vcpu_faults_chunk *before = &logged->threads.items[i];

		if (now.tid <= 0 || !ks_read_fault_counts(&now) ||
		    (now.tid == before->tid && now.minor == before->minor &&
		     now.major == before->major))
			continue;
		ks_vcpu_faults_chunk_encode(log->out, log->id, time_ns, &now);
		*before = now;
	}
}

/* Returns whether the VM's totals have grown. */
static bool put_advice(struct memory_log *log, struct logged_vm *logged, int32_t pid,
		       uint64_t time_ns)
{
	struct ks_bpf_advice now = ks_slot_watch_advice(log->slots, pid);

	if (!memcmp(&now, &logged->advice, sizeof(now)))
		return false;
	logged->advice = now;
	ks_vm_advice_chunk_encode(log->out, log->id, time_ns,
				  &(struct ks_vm_advice_chunk){ pid, now.inflated_bytes,
								now.deflated_bytes,
								now.discarded_bytes });
	return true;
}

static bool are_resized(const struct ks_vm_memory_chunk *a, const struct ks_vm_memory_chunk *b)
{
	return a->anonymous_bytes != b->anonymous_bytes || a->shared_bytes != b->shared_bytes ||
	       a->file_bytes != b->file_bytes || a->swapped_bytes != b->swapped_bytes;
}

/* Only a VM that may have pages in swap is looked at, and only now and then. */
static char *find_full_cgroup(struct logged_vm *logged, const struct ks_vm_memory_chunk *sizes,
			      uint64_t now_ns)
{
	if (now_ns < logged->next_cgroup_check_ns ||
	    (!sizes->swapped_bytes && sizes->shared_bytes <= sizes->anonymous_bytes))
		return NULL;
	logged->next_cgroup_check_ns = now_ns + CGROUP_CHECK_NS;
	return ks_find_full_cgroup(sizes->pid, sizes->swapped_bytes);
}

/* The records that describe the start of a recording have no time. */
static void put_vm(struct memory_log *log, struct logged_vm *logged, const struct ks_vm *vm,
		   bool is_timed)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t time_ns = is_timed ? now_ns + log->clock_offset_ns : 0;
	struct ks_vcpu_faults_chunk faults = { .pid = vm->pid };
	struct ks_vm_memory_chunk sizes = { .pid = vm->pid };

	if (!ks_read_fault_counts(&faults) || !ks_read_memory_sizes(&sizes))
		return;

	bool is_due = !logged->written_ns || now_ns >= logged->written_ns + MAX_SILENCE_NS;
	bool has_faulted =
		faults.minor != logged->faults.minor || faults.major != logged->faults.major;
	bool has_advised = log->slots && put_advice(log, logged, vm->pid, time_ns);

	if (!is_due && !log->is_last && !log->is_checkpoint && !has_faulted && !has_advised &&
	    !are_resized(&sizes, &logged->sizes))
		return;
	if (has_faulted)
		put_threads(log, logged, vm, time_ns);
	if (!log->has_host_totals) {
		struct ks_host_paging_chunk host = ks_host_paging();

		ks_host_paging_chunk_encode(log->out, log->id, time_ns, &host);
		log->has_host_totals = true;
	}
	read_page_sizes(log, logged, &sizes);

	KS_AUTO_FREE char *full_cgroup = find_full_cgroup(logged, &sizes, now_ns);

	sizes.full_cgroup = full_cgroup;
	ks_vm_memory_chunk_encode(log->out, log->id, time_ns, &sizes);
	sizes.full_cgroup = NULL;

	struct ks_dirty_log_chunk on = { vm->pid, .action = KS_DIRTY_LOG_IS_ON };

	if (!logged->written_ns && log->slots &&
	    (on.logged_bytes = ks_slot_watch_logged_bytes(log->slots, vm->pid)))
		ks_dirty_log_chunk_encode(log->out, log->id, time_ns, &on);
	logged->written_ns = now_ns;
	logged->faults = faults;
	logged->sizes = sizes;
}

static void put_vms(struct memory_log *log, bool is_timed)
{
	const struct ks_vms *vms = ks_recorder_vms(log->recorder);
	struct ks_map present = { 0 };
	size_t vcpu_count = 0;

	log->has_host_totals = false;
	KS_VEC_FOR_EACH(item, &vms->list) {
		const struct ks_vm *vm = *item;

		if (vm->ended || !ks_recorder_covers(log->recorder, vm))
			continue;

		struct logged_vm *logged = ks_map_remove(&log->vms, vm->serial);

		if (!logged) {
			logged = KS_NEW(struct logged_vm);
			logged->debugfs_folder = find_debugfs_folder(vms, vm->pid);
		}
		ks_map_put(&present, vm->serial, logged);
		put_vm(log, logged, vm, is_timed);
		vcpu_count += vm->vcpus.len;
	}
	drop_vms(log);
	log->vms = present;
	log->next_reading_ns =
		ks_clock_ns(CLOCK_MONOTONIC) + KS_MAX(MIN_PAUSE_NS, vcpu_count * PAUSE_NS_PER_VCPU);
	if (log->slots)
		ks_slot_watch_prune(log->slots, vms);
}

static void put_dirty_log_events(struct memory_log *log)
{
	const struct ks_dirty_log_events *events = ks_slot_watch_collect(log->slots);

	KS_VEC_FOR_EACH(event, events) {
		const struct ks_vm *vm =
			ks_vms_find(ks_recorder_vms(log->recorder), event->chunk.pid);

		if (vm && ks_recorder_covers(log->recorder, vm))
			ks_dirty_log_chunk_encode(log->out, log->id,
						  event->time_ns + log->clock_offset_ns,
						  &event->chunk);
	}
}

static void write_to(struct memory_log *log, struct ks_buf *out)
{
	log->out = out;
	log->id = ks_stream_chunk_id(ks_recorder_stream(log->recorder));
	check_clock(log);
}

static int start(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct memory_log *log = context;

	log->recorder = recorder;
	if (ks_slot_watch_open(ks_recorder_notes(recorder), &log->slots, &log->obstacle))
		ks_detail(ks_recorder_notes(recorder),
			  "dirty logging and balloons are judged by their faults alone: %s",
			  log->obstacle.msg);
	return 0;
}

static void describe(void *context, struct ks_recorder *recorder KS_UNUSED, struct ks_buf *out)
{
	struct memory_log *log = context;
	struct ks_memory_setup_chunk setup = {
		.page_bytes = (uint32_t)getpagesize(),
		.watches_slots = log->slots,
		.knows_old_slots = log->slots && ks_slot_watch_knows_old_slots(log->slots),
		.obstacle = log->slots ? "" : log->obstacle.msg,
	};

	write_to(log, out);
	ks_memory_setup_chunk_encode(out, log->id, 0, &setup);
	drop_vms(log);
	put_vms(log, false);
}

static int end_round(void *context, struct ks_recorder *recorder KS_UNUSED, struct ks_buf *records,
		     struct ks_error *err KS_UNUSED)
{
	struct memory_log *log = context;

	write_to(log, records);
	if (log->slots)
		put_dirty_log_events(log);
	if (ks_clock_ns(CLOCK_MONOTONIC) >= log->next_reading_ns)
		put_vms(log, true);
	return 0;
}

static void checkpoint(void *context, struct ks_recorder *recorder, struct ks_buf *out)
{
	struct memory_log *log = context;

	write_to(log, out);
	log->is_checkpoint = true;
	put_vms(log, true);
	log->is_checkpoint = false;
	if (log->slots && ks_slot_watch_dropped_events(log->slots))
		ks_warn(ks_recorder_notes(recorder), "VMMs changed or read their memory slots "
						     "faster than that could be recorded, "
						     "so a migration may lack rounds");
}

static int finish(void *context, struct ks_recorder *recorder, struct ks_error *err KS_UNUSED)
{
	struct memory_log *log = context;

	log->is_last = true;
	checkpoint(log, recorder, ks_stream_records(ks_recorder_stream(recorder)));
	return 0;
}

static void free_log(void *context)
{
	struct memory_log *log = context;

	drop_vms(log);
	ks_slot_watch_free(log->slots);
	free(log);
}

void ks_annotators_add_memory(struct ks_annotators *annotators)
{
	KS_VEC_PUSH(annotators,
		    (struct ks_annotator){ KS_NEW(struct memory_log), start, describe, end_round,
					   finish, .free = free_log, .checkpoint = checkpoint });
}
