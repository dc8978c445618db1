#include "capture/guests/bpf_rings.h"

#include <bpf/bpf.h>
#include <unistd.h>

#include "capture/host/online_cpus.h"

#define MIN_RING_BYTES ((size_t)64 << 10)

static void close_output(struct ks_bpf_ring *ring)
{
	ks_counters_fini(&ring->output);
	ks_attrs_fini(&ring->attrs);
	*ring = (struct ks_bpf_ring){ .arrivals = ring->arrivals };
}

void ks_bpf_rings_fini(struct ks_bpf_rings *rings)
{
	KS_MAP_FOR_EACH(slot, &rings->by_cpu) {
		close_output(slot->value);
		free(slot->value);
	}
	ks_map_fini(&rings->by_cpu);
}

static struct ks_bpf_ring *ring_of(struct ks_bpf_rings *rings, int32_t cpu)
{
	struct ks_bpf_ring *ring = ks_map_get(&rings->by_cpu, (uint32_t)cpu);

	if (!ring)
		ks_map_put(&rings->by_cpu, (uint32_t)cpu, ring = KS_NEW(struct ks_bpf_ring));
	return ring;
}

static int open_output(struct ks_bpf_rings *rings, int32_t cpu, struct ks_error *err)
{
	const struct perf_event_attr *model =
		&ks_recorder_counters(rings->recorder)->list.items->attr->perf;
	struct ks_bpf_ring *ring = ring_of(rings, cpu);
	struct ks_counter_request request = {
		.spec = &(struct ks_event_spec){ .name = "bpf-output" },
		.attr = { .type = PERF_TYPE_SOFTWARE,
			  .config = PERF_COUNT_SW_BPF_OUTPUT,
			  .sample_period = 1,
			  .sample_type = rings->sample_type,
			  .use_clockid = model->use_clockid,
			  .clockid = model->clockid },
		.cpus = &(struct ks_ints){ .items = &cpu, .len = 1 },
		.tids = &ks_any_one,
	};

	close_output(ring);
	KS_TRY(ks_counters_open(&ring->output, &request, &ring->attrs, NULL, err));
	KS_TRY(ks_counters_map(&ring->output, rings->ring_bytes / (size_t)getpagesize(), true, NULL,
			       err));
	KS_VEC_FOR_EACH(output, &ring->output.list) {
		if (bpf_map_update_elem(rings->map_fd, &cpu, &output->fd, BPF_ANY))
			return ks_fail(err, ks_errno(), "cannot give BPF its ring: %m");
		KS_TRY(ks_recorder_wake_on(rings->recorder, output->fd, err));
	}
	return 0;
}

static int open_outputs(struct ks_bpf_rings *rings, struct ks_error *err)
{
	KS_SCOPED(ks_ints) online = { 0 };

	KS_MAP_FOR_EACH(slot, &rings->by_cpu)
		close_output(slot->value);
	ks_online_cpus(&online);
	KS_VEC_FOR_EACH(cpu, &ks_recorder_target(rings->recorder)->cpus)
		if (ks_ints_contain(&online, *cpu))
			KS_TRY(open_output(rings, *cpu, err));
	return 0;
}

/* Without CAP_IPC_LOCK little memory may be locked, and every CPU needs a ring. */
int ks_bpf_rings_open(struct ks_bpf_rings *rings, struct ks_error *err)
{
	for (; rings->ring_bytes > MIN_RING_BYTES; rings->ring_bytes /= 2)
		if (!open_outputs(rings, NULL))
			return 0;
	return open_outputs(rings, err);
}

bool ks_bpf_rings_next_arrival(struct ks_bpf_rings *rings, struct ks_late_cpu *out,
			       struct ks_error *err)
{
	err->code = 0;
	for (size_t i = 0; ks_late_cpus_get(ks_recorder_late_cpus(rings->recorder), i, out); i++) {
		struct ks_bpf_ring *ring = ring_of(rings, out->cpu);

		if (ring->arrivals == out->count)
			continue;
		ring->arrivals = out->count;
		err->code = open_output(rings, out->cpu, err);
		return true;
	}
	return false;
}
