#include "machine/model/jit_maps.h"

#define GRANULE KS_JIT_GRANULE_BYTES
#define GRANULE_MEMORY 128

void ks_jit_maps_fini(struct ks_jit_maps *maps)
{
	KS_MAP_FOR_EACH(slot, &maps->granules) {
		ks_maps_fini(slot->value);
		free(slot->value);
	}
	ks_map_fini(&maps->granules);
	maps->memory = 0;
}

static struct ks_maps *granule_of(struct ks_jit_maps *maps, uint64_t number)
{
	struct ks_maps *granule = ks_map_get(&maps->granules, number);

	if (!granule) {
		granule = KS_NEW(struct ks_maps);
		ks_map_put(&maps->granules, number, granule);
		maps->memory += GRANULE_MEMORY;
	}
	return granule;
}

void ks_jit_maps_copy(struct ks_jit_maps *to, const struct ks_jit_maps *from)
{
	KS_MAP_FOR_EACH(slot, &from->granules) {
		const struct ks_maps *original = slot->value;
		size_t size = original->len * sizeof(*original->items);

		if (!size)
			continue;
		*granule_of(to, slot->key) = (struct ks_maps){ ks_memdup(original->items, size),
							       original->len, original->len };
		to->memory += size;
	}
}

static void insert(struct ks_jit_maps *maps, struct ks_maps *granule, struct ks_mapping mapping)
{
	size_t cap = granule->cap;

	ks_maps_insert(granule, mapping);
	maps->memory += (granule->cap - cap) * sizeof(mapping);
}

void ks_jit_maps_insert(struct ks_jit_maps *maps, struct ks_mapping mapping)
{
	while (mapping.start < mapping.end) {
		struct ks_mapping piece = mapping;
		uint64_t size =
			KS_MIN(mapping.end - mapping.start, GRANULE - mapping.start % GRANULE);

		piece.end = piece.start + size;
		insert(maps, granule_of(maps, piece.start / GRANULE), piece);
		mapping.start += size;
		mapping.offset += size;
	}
}

/* Visits the granules of a range: by their numbers or, if that is shorter, through the table. */
struct walk {
	const struct ks_map *granules;
	uint64_t first, count, done;
	struct ks_map_slot *slot;
};

static struct walk walk_over(const struct ks_jit_maps *maps, uint64_t start, uint64_t end)
{
	return (struct walk){ &maps->granules, start / GRANULE,
			      .count =
				      start < end ? (end - 1) / GRANULE - start / GRANULE + 1 : 0 };
}

static struct ks_maps *next_granule(struct walk *walk)
{
	struct ks_maps *granule = NULL;

	if (walk->count <= walk->granules->cap) {
		while (!granule && walk->done < walk->count)
			granule = ks_map_get(walk->granules, walk->first + walk->done++);
		return granule;
	}
	while ((walk->slot = ks_map_next(walk->granules, walk->slot)))
		if (walk->slot->key - walk->first < walk->count)
			return walk->slot->value;
	return NULL;
}

void ks_jit_maps_clear(struct ks_jit_maps *maps, uint64_t start, uint64_t end)
{
	struct walk walk = walk_over(maps, start, end);

	for (struct ks_maps *granule; (granule = next_granule(&walk));)
		insert(maps, granule, (struct ks_mapping){ start, end, .dso = NULL });
}

bool ks_jit_maps_overlap(const struct ks_jit_maps *maps, uint64_t start, uint64_t end)
{
	struct walk walk = walk_over(maps, start, end);

	for (const struct ks_maps *granule; (granule = next_granule(&walk));) {
		size_t at = ks_maps_first_ending_after(granule, start);

		if (at < granule->len && granule->items[at].start < end)
			return true;
	}
	return false;
}
