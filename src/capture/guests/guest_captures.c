#include "capture/guests/guest_captures.h"

#include "capture/bpf/guest.h"
#include "capture/guests/bpf_rings.h"
#include "guest/unwind/solver.h"
#include "perfdata/format/record.h"

#define TASK_RING_BYTES ((size_t)512 << 10)
#define MAX_RING_BYTES ((size_t)16 << 20)
/* A ring has this much room for each sample of one second, and is emptied five times as often. */
#define RING_BYTES_PER_HZ 16384
#define ALL_RINGS_BYTES ((size_t)256 << 20)
/* A capture follows its record's header, time and size. */
#define RAW_AT (KS_RECORD_HEADER_BYTES + 8 + 4)

_Static_assert(KS_BPF_GUEST_REGISTERS == KS_GUEST_REGISTERS, "a capture fills a snapshot");
_Static_assert(KS_BPF_BLIND_STACK_BYTES == KS_SOLVER_STACK_BYTES, "the solver tries all of it");
_Static_assert(KS_BPF_ENTRY_STACK_BYTES == KS_SOLVER_ENTRY_STACK_BYTES, "and all of this");

/* One CPU's captures. */
struct queue {
	struct ks_buf records;
	size_t next;	 /* the offset of the first capture that is later than all samples so far */
	size_t leftover; /* the captures below this offset are from the round before */
};

struct ks_guest_captures {
	struct ks_guest_bpf *bpf;
	struct ks_bpf_rings rings;
	struct ks_map by_cpu;
	bool overflowed;
};

void ks_guest_captures_free(struct ks_guest_captures *captures)
{
	if (!captures)
		return;
	KS_MAP_FOR_EACH(slot, &captures->by_cpu) {
		ks_buf_fini(&((struct queue *)slot->value)->records);
		free(slot->value);
	}
	ks_map_fini(&captures->by_cpu);
	ks_bpf_rings_fini(&captures->rings);
	free(captures);
}

static struct queue *queue_of(struct ks_guest_captures *captures, uint64_t cpu)
{
	struct queue *queue = ks_map_get(&captures->by_cpu, cpu);

	if (!queue)
		ks_map_put(&captures->by_cpu, cpu, queue = KS_NEW(struct queue));
	return queue;
}

static int attach(struct ks_guest_bpf *bpf, const struct ks_counters *counters,
		  struct ks_error *err)
{
	KS_VEC_FOR_EACH(counter, &counters->list)
		if (ks_event_samples_guests(counter->attr))
			KS_TRY(ks_guest_bpf_attach(bpf, counter->fd, err));
	return 0;
}

static size_t ring_bytes_for(const struct ks_recorder *recorder)
{
	size_t size = TASK_RING_BYTES;

	KS_VEC_FOR_EACH(counter, &ks_recorder_counters(recorder)->list) {
		const struct perf_event_attr *perf = &counter->attr->perf;

		while (ks_recorder_options(recorder)->call_chains &&
		       ks_event_samples_guests(counter->attr) && size < MAX_RING_BYTES &&
		       (!perf->freq || size / RING_BYTES_PER_HZ < perf->sample_freq))
			size *= 2;
	}
	return size;
}

int ks_guest_captures_open(struct ks_guest_bpf *bpf, struct ks_recorder *recorder,
			   struct ks_guest_captures **out, struct ks_error *err)
{
	KS_AUTO(ks_guest_captures) captures = KS_NEW(struct ks_guest_captures);
	const struct ks_ints *cpus = &ks_recorder_target(recorder)->cpus;
	size_t size = ring_bytes_for(recorder);

	while (size > TASK_RING_BYTES && size * cpus->len > ALL_RINGS_BYTES)
		size /= 2;
	KS_TRY(ks_guest_bpf_load(bpf, err));
	captures->bpf = bpf;
	captures->rings =
		(struct ks_bpf_rings){ recorder, ks_guest_bpf_capture_rings(bpf),
				       PERF_SAMPLE_TIME | PERF_SAMPLE_RAW, .ring_bytes = size };
	KS_TRY(ks_bpf_rings_open(&captures->rings, err));
	KS_TRY(attach(bpf, ks_recorder_counters(recorder), err));
	*out = KS_TAKE(captures);
	return 0;
}

static void follow_late_cpus(struct ks_guest_captures *captures)
{
	struct ks_late_cpu arrival;
	struct ks_error err;

	while (ks_bpf_rings_next_arrival(&captures->rings, &arrival, &err))
		if (err.code || attach(captures->bpf, arrival.counters, &err))
			ks_warn(ks_recorder_notes(captures->rings.recorder),
				"guests show no tasks on CPU %d: %s", arrival.cpu, err.msg);
}

/* A capture is written before its sample, which therefore comes in this round or the next. */
void ks_guest_captures_collect(struct ks_guest_captures *captures)
{
	KS_MAP_FOR_EACH(slot, &captures->rings.by_cpu) {
		struct queue *queue = queue_of(captures, slot->key);
		struct ks_buf *records = &queue->records;
		size_t spent = KS_MAX(queue->next, queue->leftover);

		if (spent)
			memmove(records->items, records->items + spent, records->len - spent);
		queue->leftover = records->len -= spent;
		queue->next = 0;
		ks_counters_drain(&((struct ks_bpf_ring *)slot->value)->output, records);
		for (size_t at = queue->leftover; at < records->len;
		     at += ks_record_size(records->items + at, false))
			captures->overflowed |=
				ks_load_u32(records->items + at, false) == PERF_RECORD_LOST;
	}
	follow_late_cpus(captures);
}

static void fill_snapshot(const struct ks_bpf_capture *capture, struct ks_cursor pieces,
			  struct ks_snapshot *out)
{
	out->sp = capture->sp;
	const struct ks_bpf_page *page =
		ks_is_kernel_gva(out->ip) ? &capture->saved_ip_page : &capture->ip_page;

	out->user_page =
		(struct ks_guest_page){ page->gpa, page->inode, (uint32_t)page->modified_ns };
	out->uevent_seqnum = capture->uevent_seqnum;
	out->has_sp = capture->has_sp;
	out->irq_top_gva = capture->irq_top;
	out->next_stack_gva = capture->next_stack;
	out->entry_top_gva = capture->entry_top;
	out->window_gva = capture->window;
	out->window_top_gva = capture->window_top;
	out->is_nested = capture->is_nested;
	memcpy(out->regs, capture->regs, sizeof(out->regs));
	out->task = (struct ks_guest_task){ capture->task,
					    capture->stack,
					    capture->mm,
					    capture->exec_id,
					    capture->pid,
					    capture->tid,
					    .cgroup_gva = capture->cgroup };
	memcpy(out->task.comm, capture->comm, strnlen(capture->comm, sizeof(out->task.comm) - 1));
	for (out->piece_count = 0;
	     ks_cursor_left(&pieces) && out->piece_count < KS_SNAPSHOT_MAX_PIECES;) {
		uint64_t gva = ks_cursor_u64(&pieces), size = ks_cursor_u64(&pieces);
		const uint8_t *bytes = ks_cursor_bytes(&pieces, KS_ALIGN_UP(size, 8));

		if (bytes)
			out->pieces[out->piece_count++] =
				(struct ks_snapshot_piece){ gva, { bytes, size } };
	}
}

/*
 * From Linux 6.3 a capture has its sample's very time. Before, the kernel stamps the sample just
 * after the program has run. Either way, the CPU's last capture that is not later is right.
 */
bool ks_guest_captures_take(struct ks_guest_captures *captures, const struct ks_event *sample,
			    uint64_t kvm, struct ks_snapshot *out)
{
	struct queue *queue = ks_map_get(&captures->by_cpu, (uint32_t)sample->cpu);
	const uint8_t *found = NULL;
	struct ks_bpf_capture capture;

	while (queue && queue->next < queue->records.len) {
		const uint8_t *record = queue->records.items + queue->next;

		if (ks_load_u32(record, false) == PERF_RECORD_SAMPLE) {
			uint64_t time_ns =
				ks_load_u64(record + RAW_AT, false)
					?: ks_load_u64(record + KS_RECORD_HEADER_BYTES, false);

			if (time_ns > sample->time_ns)
				break;
			found = record + RAW_AT;
		}
		queue->next += ks_record_size(record, false);
	}
	if (!found)
		return false;
	memcpy(&capture, found, sizeof(capture));
	if (capture.kvm != kvm || (capture.time_ns && capture.time_ns != sample->time_ns))
		return false;
	out->ip = sample->sample.ip;
	out->lacks_stacks = !ks_recorder_options(captures->rings.recorder)->call_chains;
	fill_snapshot(&capture, ks_cursor_over(found + sizeof(capture), capture.piece_bytes, false),
		      out);
	return true;
}

bool ks_guest_captures_overflowed(const struct ks_guest_captures *captures)
{
	return captures->overflowed;
}
