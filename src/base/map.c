#include "base/map.h"

#include <assert.h>

#include "base/alloc.h"

static void grow(struct ks_map *map)
{
	struct ks_map bigger = { .len = map->len, .cap = map->cap ? 2 * map->cap : 8 };

	bigger.slots = ks_calloc(bigger.cap, sizeof(*bigger.slots));
	KS_MAP_FOR_EACH(slot, map)
		*ks_map_slot(&bigger, slot->key) = *slot;
	free(map->slots);
	*map = bigger;
}

void ks_map_put(struct ks_map *map, uint64_t key, void *value)
{
	assert(value);
	if (2 * (map->len + 1) > map->cap)
		grow(map);

	struct ks_map_slot *slot = ks_map_slot(map, key);

	map->len += !slot->value;
	*slot = (struct ks_map_slot){ key, value };
}

void *ks_map_remove(struct ks_map *map, uint64_t key)
{
	struct ks_map_slot *slot = map->cap ? ks_map_slot(map, key) : NULL;
	void *value = slot ? slot->value : NULL;

	if (!value)
		return NULL;

	/* Later slots whose probe passes over the hole move into it, so no tombstone is needed. */
	size_t mask = map->cap - 1;
	size_t hole = (size_t)(slot - map->slots);

	for (size_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
		size_t home = ks_hash_pair(map->slots[at].key, 0) & mask;

		if (((at - home) & mask) >= ((at - hole) & mask)) {
			map->slots[hole] = map->slots[at];
			hole = at;
		}
	}
	map->slots[hole] = (struct ks_map_slot){ 0 };
	map->len--;
	return value;
}

void ks_map_fini(struct ks_map *map)
{
	free(map->slots);
	*map = (struct ks_map){ 0 };
}
