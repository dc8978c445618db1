#include "capture/guests/exit_task_log.h"

#include "capture/bpf/guest.h"
#include "capture/guests/bpf_rings.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/record.h"

#define RING_BYTES ((size_t)512 << 10)
/* A ring with less room than this may have refused a record. */
#define LAST_ROOM_BYTES 256

struct task {
	int32_t pid; /* -1 if unknown */
	char comm[16];
};

static const struct task unknown_task = { .pid = -1 };

struct change {
	uint64_t time_ns;
	int32_t vmm_pid, vcpu_tid;
	struct task task;
};

struct vcpu {
	struct change last; /* as BPF told it */
	bool is_shown;	    /* its kernel runs, so the recording has that task */
};

struct ks_exit_task_log {
	struct ks_guest_bpf *bpf;
	struct ks_bpf_rings rings;
	struct ks_map vcpus;	/* by tid */
	uint64_t last_round_ns; /* the recorder's time at the round before */

	struct ks_buf drained;
	KS_VEC(struct change) changes;
};

void ks_exit_task_log_free(struct ks_exit_task_log *log)
{
	if (!log)
		return;
	KS_MAP_FOR_EACH(slot, &log->vcpus)
		free(slot->value);
	ks_map_fini(&log->vcpus);
	ks_bpf_rings_fini(&log->rings);
	ks_buf_fini(&log->drained);
	free(log->changes.items);
	free(log);
}

int ks_exit_task_log_open(struct ks_guest_bpf *bpf, struct ks_recorder *recorder,
			  struct ks_exit_task_log **out, struct ks_error *err)
{
	KS_AUTO(ks_exit_task_log) log = KS_NEW(struct ks_exit_task_log);

	KS_TRY(ks_guest_bpf_load(bpf, err));
	log->bpf = bpf;
	log->rings = (struct ks_bpf_rings){ recorder, ks_guest_bpf_exit_rings(bpf),
					    PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_RAW,
					    .ring_bytes = RING_BYTES };
	KS_TRY(ks_bpf_rings_open(&log->rings, err));
	KS_TRY(ks_guest_bpf_attach_exits(bpf, err));
	*out = KS_TAKE(log);
	return 0;
}

/* ---- Reading the rings ---- */

static struct change change_of(const uint8_t *record)
{
	const uint8_t *ids = record + KS_RECORD_HEADER_BYTES, *time = ids + 8, *raw = time + 8 + 4;
	struct change change = { ks_load_u64(time, false), (int32_t)ks_load_u32(ids, false),
				 (int32_t)ks_load_u32(ids + 4, false), unknown_task };
	struct ks_bpf_exit_task found;

	memcpy(&found, raw, sizeof(found));
	if (found.pid < 0)
		return change;
	change.task.pid = found.pid;
	memcpy(change.task.comm, found.comm,
	       strnlen((const char *)found.comm, sizeof(change.task.comm) - 1));
	return change;
}

/* Returns the time after which changes may be missing, or UINT64_MAX. */
static uint64_t drain(struct ks_exit_task_log *log)
{
	struct ks_buf *records = &log->drained;
	uint64_t gap_ns = UINT64_MAX;

	log->changes.len = 0;
	KS_MAP_FOR_EACH(slot, &log->rings.by_cpu) {
		records->len = 0;
		ks_counters_drain(&((struct ks_bpf_ring *)slot->value)->output, records);
		for (size_t at = 0; at < records->len;
		     at += ks_record_size(records->items + at, false))
			if (ks_load_u32(records->items + at, false) == PERF_RECORD_SAMPLE)
				KS_VEC_PUSH(&log->changes, change_of(records->items + at));
		if (log->changes.len && records->len + LAST_ROOM_BYTES > log->rings.ring_bytes)
			gap_ns = KS_MIN(gap_ns, log->changes.items[log->changes.len - 1].time_ns);
	}
	return gap_ns;
}

/* BPF tries a change again at each exit, so it comes as soon as the CPU has its ring. */
static void follow_late_cpus(struct ks_exit_task_log *log)
{
	struct ks_late_cpu arrival;
	struct ks_error err;

	while (ks_bpf_rings_next_arrival(&log->rings, &arrival, &err))
		if (err.code)
			ks_warn(ks_recorder_notes(log->rings.recorder),
				"exits may have the wrong guest task on CPU %d: %s", arrival.cpu,
				err.msg);
}

/* ---- Writing ---- */

static void put(const struct ks_exit_task_log *log, const struct change *change, struct ks_buf *out)
{
	const struct task *task = &change->task;

	ks_exit_task_chunk_encode(out, ks_stream_chunk_id(ks_recorder_stream(log->rings.recorder)),
				  change->time_ns,
				  &(struct ks_exit_task_chunk){ change->vmm_pid, change->vcpu_tid,
								task->pid, task->comm });
}

static void apply(struct ks_exit_task_log *log, const struct change *change,
		  const struct ks_map *running, struct ks_buf *out)
{
	struct vcpu *vcpu = ks_map_get(&log->vcpus, (uint32_t)change->vcpu_tid);

	if (!vcpu)
		ks_map_put(&log->vcpus, (uint32_t)change->vcpu_tid, vcpu = KS_NEW(struct vcpu));
	if (vcpu->last.vmm_pid != change->vmm_pid)
		*vcpu = (struct vcpu){ .last.task = unknown_task,
				       .is_shown = ks_map_get(running, (uint32_t)change->vmm_pid) };

	/* A thread that moved to another CPU while the rings were emptied is seen out of order. */
	bool is_late = change->time_ns < vcpu->last.time_ns;

	if (vcpu->is_shown &&
	    (is_late || memcmp(&vcpu->last.task, &change->task, sizeof(change->task)) != 0))
		put(log, change, out);
	if (vcpu->is_shown && is_late)
		put(log, &vcpu->last, out);
	if (!is_late)
		vcpu->last = *change;
}

/* A kernel stopped, or went on, at some time since the last round. */
static void follow_kernels(struct ks_exit_task_log *log, const struct ks_map *running,
			   struct ks_buf *out)
{
	const struct ks_vms *vms = ks_recorder_vms(log->rings.recorder);
	KS_SCOPED(ks_ints) gone = { 0 };

	KS_MAP_FOR_EACH(slot, &log->vcpus) {
		struct vcpu *vcpu = slot->value;
		struct change change = vcpu->last;
		bool is_running = ks_map_get(running, (uint32_t)change.vmm_pid);

		if (!ks_vms_find(vms, change.vmm_pid))
			KS_VEC_PUSH(&gone, change.vcpu_tid);
		if (vcpu->is_shown == is_running)
			continue;
		vcpu->is_shown = is_running;
		change.time_ns = KS_MAX(change.time_ns + 1, log->last_round_ns);
		change.task = is_running ? change.task : unknown_task;
		put(log, &change, out);
	}
	KS_VEC_FOR_EACH(tid, &gone)
		free(ks_map_remove(&log->vcpus, (uint32_t)*tid));
}

/* No task is known from @gap_ns until each vCPU's next exit. */
static void forget_tasks(struct ks_exit_task_log *log, uint64_t gap_ns,
			 const struct ks_map *running, struct ks_buf *out)
{
	KS_MAP_FOR_EACH(slot, &log->vcpus) {
		struct change change = ((struct vcpu *)slot->value)->last;

		change.time_ns = KS_MAX(change.time_ns, gap_ns) + 1;
		change.task = unknown_task;
		apply(log, &change, running, out);
	}
	ks_guest_bpf_repeat_exit_tasks(log->bpf);
}

KS_DEFINE_ORDER(compare_times, struct change, time_ns)

void ks_exit_task_log_round(struct ks_exit_task_log *log, const struct ks_map *running,
			    struct ks_buf *out)
{
	uint64_t gap_ns = drain(log);

	follow_late_cpus(log);
	follow_kernels(log, running, out);
	KS_VEC_SORT(&log->changes, compare_times);
	KS_VEC_FOR_EACH(change, &log->changes)
		if (change->time_ns <= gap_ns)
			apply(log, change, running, out);
	if (gap_ns != UINT64_MAX)
		forget_tasks(log, gap_ns, running, out);
	log->last_round_ns = ks_recorder_time_ns(log->rings.recorder);
}

void ks_exit_task_log_describe(const struct ks_exit_task_log *log, struct ks_buf *out)
{
	KS_MAP_FOR_EACH(slot, &log->vcpus) {
		const struct vcpu *vcpu = slot->value;
		struct change change = vcpu->last;

		change.time_ns = 0;
		if (vcpu->is_shown)
			put(log, &change, out);
	}
}
