/* bitset.h - a growing set of small numbers. All zeroes is an empty one. */
#pragma once
#include "base/vec.h"

struct ks_bitset {
	uint64_t *items;
	size_t len, cap;
};

static inline void ks_bitset_fini(struct ks_bitset *set)
{
	free(set->items);
}

static inline void ks_bitset_add(struct ks_bitset *set, size_t number)
{
	while (KS_UNLIKELY(set->len <= number / 64))
		KS_VEC_PUSH(set, 0);
	set->items[number / 64] |= UINT64_C(1) << number % 64;
}

static inline void ks_bitset_remove(struct ks_bitset *set, size_t number)
{
	if (number / 64 < set->len)
		set->items[number / 64] &= ~(UINT64_C(1) << number % 64);
}

/* Returns the lowest member that is at least @from, or SIZE_MAX. */
static inline size_t ks_bitset_next(const struct ks_bitset *set, size_t from)
{
	uint64_t mask = UINT64_MAX << from % 64;

	for (size_t word = from / 64; word < set->len; word++, mask = UINT64_MAX)
		if (set->items[word] & mask)
			return word * 64 + (size_t)__builtin_ctzll(set->items[word] & mask);
	return SIZE_MAX;
}
