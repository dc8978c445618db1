/* buckets.h - histograms in BPF programs, with some buckets for each power of two. */
#pragma once
#include "capture/bpf/kernel.h"

static const uint8_t bit_lengths[256] = {
	[1] = 1,	 [2 ... 3] = 2,	  [4 ... 7] = 3,    [8 ... 15] = 4,
	[16 ... 31] = 5, [32 ... 63] = 6, [64 ... 127] = 7, [128 ... 255] = 8,
};

/*
 * There are 2^@bits buckets for each power of two, and 32 times that in all. The last bucket
 * takes every larger value.
 *
 * BPF cannot count leading zeros. A table serves the usual values. The search for others has no
 * branches: a CPU would mispredict them, and the
 * verifier of Linux 6.1 follows some that cannot be taken, and fails there.
 */
static __always_inline uint64_t ks_bpf_bucket(uint64_t value, const uint32_t bits)
{
	uint64_t last = (UINT64_C(32) << bits) - 1, octaves = 0;

	uint64_t high = value >> (bits + 1);

	barrier_var(high);
	if (__builtin_expect(high < sizeof(bit_lengths), 1)) {
		octaves = bit_lengths[high];
		value = (value >> octaves) + (octaves << bits);
		barrier_var(value);
		return value & last;
	}
	if (value >= UINT64_C(1) << (31 + bits))
		return last;
#pragma unroll
	for (uint64_t step = 16; step; step /= 2) {
		uint64_t room = (UINT64_C(1) << (bits + step)) - 1 - value;

		barrier_var(room);

		uint64_t shift = room >> 59 & step; /* @step if @room went negative */

		value >>= shift;
		octaves += shift;
	}
	value += octaves << bits;
	/* The bucket is in range already, but the verifier has to see that. */
	barrier_var(value);
	return value & last;
}
