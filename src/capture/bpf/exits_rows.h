/*
 * exits_rows.h - the part of exits.bpf.c that sums intervals in rows.
 *
 * The rows are an array in two halves, of which each epoch uses one. The reader begins an epoch,
 * waits for running programs to end, and takes the rows of the last. A hash map says which row a
 * key has, but to look there is a third of an exit's cost, so each thread remembers where it found
 * them.
 */
#pragma once
#include "capture/bpf/buckets.h"
#include "capture/bpf/exits_maps.h"

/* This bounds how many CPUs can claim a row at the same instant. */
#define CLAIM_TRIES 64

const volatile struct ks_bpf_exit_setup setup;
uint32_t epoch;
uint64_t rows_taken[2], map_full_events, unlisted_slow_exits;

/* The loader sizes this. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, uint32_t);
	__type(value, struct ks_bpf_exit_row);
} rows SEC(".maps");

/* For each half, a hash map that the loader makes. It gives the number of a key's row. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 2);
	__uint(key_size, sizeof(uint32_t));
	__uint(value_size, sizeof(uint32_t));
} indexes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} slow_exits SEC(".maps");

/* The initial value of a row, which would not fit on the BPF stack. */
static struct ks_bpf_exit_row blank;

static __always_inline struct ks_bpf_exit_row *row_at(uint32_t number, uint32_t in_epoch)
{
	uint32_t index = ks_bpf_exit_row_index(number, in_epoch);

	return bpf_map_lookup_elem(&rows, &index);
}

static __always_inline uint64_t stamp_of(const struct ks_bpf_exit_thread *thread, uint32_t in_epoch)
{
	return (uint64_t)in_epoch << 32 | (uint32_t)thread->at.tid;
}

/*
 * Returns the number of a free row, or -1. Adding a key is the one atomic claim that BPF has before
 * Linux 5.12, so the index also holds a key of no thread for each row that is taken.
 */
__noinline int claim_row(uint32_t half)
{
	void *index = bpf_map_lookup_elem(&indexes, &half);
	uint64_t *taken = half ? &rows_taken[1] : &rows_taken[0];
	struct ks_bpf_exit_key claim;
	uint32_t none = 0;

	__builtin_memset(&claim, 0, sizeof(claim));
	claim.key = *taken;
	for (uint32_t turn = 0; index && turn < CLAIM_TRIES && claim.key < setup.max_rows; turn++) {
		if (!bpf_map_update_elem(index, &claim, &none, BPF_NOEXIST)) {
			__sync_fetch_and_add(taken, 1);
			return (int)claim.key;
		}
		claim.key++;
	}
	return -1;
}

static __always_inline struct ks_bpf_exit_row *look_up_row(const struct ks_bpf_exit_thread *thread,
							   uint32_t in_epoch, uint16_t *hint)
{
	uint32_t half = in_epoch & 1;
	void *index = bpf_map_lookup_elem(&indexes, &half);

	if (!index)
		return NULL;

	const uint32_t *known = bpf_map_lookup_elem(index, &thread->at);

	if (known) {
		*hint = (uint16_t)*known;
		return row_at(*known, in_epoch);
	}

	int number = claim_row(half);
	uint32_t place = ks_bpf_exit_row_index((uint32_t)number, in_epoch);

	if (number < 0 || bpf_map_update_elem(index, &thread->at, &number, BPF_NOEXIST)) {
		__sync_fetch_and_add(&map_full_events, 1);
		return NULL;
	}
	bpf_map_update_elem(&rows, &place, &blank, BPF_ANY);

	struct ks_bpf_exit_row *row = bpf_map_lookup_elem(&rows, &place);

	if (!row)
		return NULL;
	row->stamp = stamp_of(thread, in_epoch);
	row->key = thread->at.key;
	row->owner = thread->owner;
	row->min_ns = UINT64_MAX;
	*hint = (uint16_t)number;
	return row;
}

/* With @is_plain, a thread's rows differ only in their keys. Only then are hints used. */
static __always_inline struct ks_bpf_exit_row *row_of(struct ks_bpf_exit_thread *thread,
						      const bool is_plain)
{
	uint32_t in_epoch = *(volatile uint32_t *)&epoch;
	uint64_t key = thread->at.key;
	/* This keeps the common exit reasons of each architecture apart. */
	uint16_t *hint = &((union ks_bpf_exit_slot *)thread)
				  ->hints[(key ^ key >> 7 ^ key >> 21) % KS_BPF_EXIT_HINTS];
	struct ks_bpf_exit_row *row = is_plain ? row_at(*hint, in_epoch) : NULL;

	if (__builtin_expect(row && row->stamp == stamp_of(thread, in_epoch) && row->key == key &&
				     row->owner.first_ns == thread->owner.first_ns,
			     1))
		return row;
	return look_up_row(thread, in_epoch, hint);
}

static __always_inline void list_if_slow(const struct ks_bpf_exit_thread *thread, uint64_t time_ns)
{
	if (!setup.slow_ns || time_ns <= setup.slow_ns)
		return;
	for (uint32_t i = 0; i < KS_BPF_MAX_EXIT_HALTS && i < setup.halt_count; i++)
		if (thread->at.key == setup.halts[i])
			return;

	struct ks_bpf_slow_exit slow = { *thread, time_ns };

	if (bpf_ringbuf_output(&slow_exits, &slow, sizeof(slow), BPF_RB_NO_WAKEUP))
		__sync_fetch_and_add(&unlisted_slow_exits, 1);
}

static __always_inline void count(struct ks_bpf_exit_thread *thread, uint64_t now_ns,
				  const bool is_plain)
{
	struct ks_bpf_exit_row *row = row_of(thread, is_plain);
	/* This clock may step back a little while the kernel adjusts it. */
	uint64_t time_ns = now_ns > thread->start_ns ? now_ns - thread->start_ns : 0;

	if (!is_plain)
		list_if_slow(thread, time_ns);
	if (!row)
		return;
	row->sum_ns += time_ns;
	if (time_ns < row->min_ns)
		row->min_ns = time_ns;
	if (time_ns > row->max_ns)
		row->max_ns = time_ns;
	if (time_ns >> KS_BPF_LONG_EXIT_BITS)
		row->coarse_squares +=
			(time_ns >> KS_BPF_COARSE_BITS) * (time_ns >> KS_BPF_COARSE_BITS);
	else
		row->squares += time_ns * time_ns;
	if (thread->to_vmm) {
		row->vmm_count++;
		row->vmm_ns += time_ns;
	}
	row->buckets[ks_bpf_bucket(time_ns >> KS_BPF_EXIT_UNIT_BITS, KS_BPF_EXIT_BUCKET_BITS)]++;
}
