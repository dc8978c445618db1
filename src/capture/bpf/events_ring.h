/*
 * events_ring.h - the part of events.bpf.c that writes to this CPU's ring.
 *
 * The rings are plain mapped memory. The kernel's BPF ring buffer takes a lock and two calls for
 * each event, and a perf_event ring costs several times that.
 */
#pragma once
#include "capture/bpf/events_maps.h"
#include "capture/bpf/kernel.h"

const volatile struct ks_bpf_event_setup setup;
bool started;

/* The loader sizes this, with one element for each possible CPU. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(uint32_t));
	__uint(value_size, sizeof(struct ks_bpf_event_ring));
} rings SEC(".maps");

/* This only wakes the reader. */
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} bell SEC(".maps");

static __always_inline struct ks_bpf_event_ring *ring_of(uint32_t cpu)
{
	return bpf_map_lookup_elem(&rings, &cpu);
}

static __always_inline struct ks_bpf_event_ring *this_ring(void)
{
	return ring_of(bpf_get_smp_processor_id());
}

/* This is for a ring that is at least half full. Returns whether it has room. */
__noinline int wake_reader(void)
{
	struct ks_bpf_event_ring *ring = this_ring();
	uint64_t nothing = 0;

	if (!ring)
		return 0;
	if (!ring->has_rung) {
		ring->has_rung = 1;
		bpf_ringbuf_output(&bell, &nothing, sizeof(nothing), BPF_RB_FORCE_WAKEUP);
	}
	if (ring->head - ring->tail <= 2 * setup.half_ring_bytes - KS_BPF_RING_SLACK)
		return 1;
	ring->lost_ns = bpf_ktime_get_ns();
	__sync_fetch_and_add(&ring->lost, 1);
	return 0;
}

/* Returns NULL if the event is lost. Otherwise the reader waits here until commit(). */
static __always_inline struct ks_bpf_event *reserve(struct ks_bpf_event_ring *ring,
						    uint64_t body_bytes)
{
	if (__builtin_expect(ring->head - ring->tail >= setup.half_ring_bytes, 0) && !wake_reader())
		return NULL;

	/* Only this CPU writes here, but an interrupt may come in between. */
	uint64_t at = __sync_fetch_and_add(&ring->head, sizeof(struct ks_bpf_event) + body_bytes);

	return (void *)ring->data + (at & setup.ring_mask);
}

static __always_inline void commit(struct ks_bpf_event *event, uint64_t kind, uint64_t source,
				   uint64_t now_ns)
{
	event->source = kind << KS_BPF_KIND_SHIFT | source;
	/* x86 keeps stores in order. Another architecture would need an exchange here. */
	barrier();
	event->time_ns = now_ns;
}

/* Writes an event that has no body. Returns false if it is lost. */
static __always_inline bool put_mark(struct ks_bpf_event_ring *ring, uint64_t kind, uint64_t now_ns)
{
	struct ks_bpf_event *event = reserve(ring, 0);

	if (event)
		commit(event, kind, bpf_get_current_pid_tgid(), now_ns);
	return event;
}
