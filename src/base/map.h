/* map.h - a hash map from 64-bit keys to pointers that are not NULL. All zeroes is empty. */
#pragma once
#include "base/compiler.h"

struct ks_map_slot {
	uint64_t key;
	void *value; /* NULL in a free slot; not owned */
};

struct ks_map {
	struct ks_map_slot *slots;
	size_t len, cap; /* cap is 0 or a power of two */
};

/* Folds a 128-bit product, so that every bit of either input reaches the low bits. */
static inline uint64_t ks_hash_pair(uint64_t a, uint64_t b)
{
	unsigned __int128 product =
		(unsigned __int128)(a ^ 0x2d358dccaa6c78a5) * (b ^ 0x9e3779b97f4a7c15);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t ks_key_of_pair(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

/* Returns the slot that holds @key, or the free slot where it belongs. @map->cap must not be 0. */
static inline struct ks_map_slot *ks_map_slot(const struct ks_map *map, uint64_t key)
{
	for (size_t at = ks_hash_pair(key, 0);; at++) {
		struct ks_map_slot *slot = &map->slots[at & (map->cap - 1)];

		if (slot->key == key || !slot->value)
			return slot;
	}
}

static inline void *ks_map_get(const struct ks_map *map, uint64_t key)
{
	return map->cap ? ks_map_slot(map, key)->value : NULL;
}

/* Adds @key, or replaces its value. */
void ks_map_put(struct ks_map *map, uint64_t key, void *value);
/* Returns the value that @key had, or NULL. Not for use inside KS_MAP_FOR_EACH. */
void *ks_map_remove(struct ks_map *map, uint64_t key);
/* The map is empty afterwards, and can be used again. */
void ks_map_fini(struct ks_map *map);

static inline struct ks_map_slot *ks_map_next(const struct ks_map *map, struct ks_map_slot *slot)
{
	for (size_t at = slot ? (size_t)(slot - map->slots) + 1 : 0; at < map->cap; at++)
		if (map->slots[at].value)
			return &map->slots[at];
	return NULL;
}

/* Visits the occupied slots in no particular order. */
#define KS_MAP_FOR_EACH(slot, map)                                                                 \
	for (struct ks_map_slot *slot = ks_map_next(map, NULL); slot; slot = ks_map_next(map, slot))
