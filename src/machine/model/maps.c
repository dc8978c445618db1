#include "machine/model/maps.h"

void ks_maps_fini(struct ks_maps *maps)
{
	free(maps->items);
	*maps = (struct ks_maps){ 0 };
}

size_t ks_maps_first_ending_after(const struct ks_maps *maps, uint64_t address)
{
	size_t low = 0, high = maps->len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (maps->items[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

uint64_t ks_maps_next_start(const struct ks_maps *maps, uint64_t address, uint64_t limit)
{
	size_t at = ks_maps_first_ending_after(maps, address);

	at += at < maps->len && maps->items[at].start <= address;
	return at < maps->len ? KS_MIN(maps->items[at].start, limit) : limit;
}

void ks_maps_insert(struct ks_maps *maps, struct ks_mapping mapping)
{
	if (mapping.end <= mapping.start)
		return;

	/*
	 * The mappings from @first up to @last overlap, and are replaced by at most three pieces.
	 */
	size_t first = ks_maps_first_ending_after(maps, mapping.start), last = first, count = 0;
	struct ks_mapping pieces[3];

	while (last < maps->len && maps->items[last].start < mapping.end)
		last++;
	if (first < last && maps->items[first].start < mapping.start) {
		pieces[count] = maps->items[first];
		pieces[count++].end = mapping.start;
	}
	if (mapping.dso)
		pieces[count++] = mapping;
	if (first < last && maps->items[last - 1].end > mapping.end) {
		struct ks_mapping *rest = &pieces[count++];

		*rest = maps->items[last - 1];
		rest->offset += mapping.end - rest->start;
		rest->start = mapping.end;
	}

	KS_VEC_RESERVE(maps, maps->len + KS_ARRAY_LEN(pieces));
	memmove(maps->items + first + count, maps->items + last,
		(maps->len - last) * sizeof(mapping));
	memcpy(maps->items + first, pieces, count * sizeof(mapping));
	maps->len += count - (last - first);
}

void ks_maps_fill(struct ks_maps *maps, struct ks_mapping mapping)
{
	for (uint64_t at = mapping.start; at < mapping.end;) {
		const struct ks_mapping *taken = ks_maps_find(maps, at);
		uint64_t end = taken ? taken->end : ks_maps_next_start(maps, at, mapping.end);

		if (!taken)
			ks_maps_insert(maps, (struct ks_mapping){
						     at, end, mapping.offset + (at - mapping.start),
						     mapping.dso });
		at = end;
	}
}
