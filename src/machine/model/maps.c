#include "machine/model/maps.h"

#define MAX_BLOCK_LEN 128

void ks_maps_fini(struct ks_maps *maps)
{
	KS_VEC_FOR_EACH(block, &maps->blocks)
		free(block->items);
	free(maps->blocks.items);
	*maps = (struct ks_maps){ 0 };
}

static struct ks_maps_block new_block(const struct ks_mapping *items, size_t len)
{
	return (struct ks_maps_block){ items->start, ks_memdup(items, len * sizeof(*items)), len,
				       len };
}

void ks_maps_copy(struct ks_maps *to, const struct ks_maps *from)
{
	KS_VEC_FOR_EACH(block, &from->blocks)
		KS_VEC_PUSH(&to->blocks, new_block(block->items, block->len));
	to->count = from->count;
}

/* Returns the last block that starts at or below @address, or else the first. One must exist. */
static struct ks_maps_block *block_at(const struct ks_maps *maps, uint64_t address)
{
	struct ks_maps_block *block = maps->blocks.items;

	for (size_t count = maps->blocks.len, half; (half = count / 2); count -= half)
		block += block[half].start <= address ? half : 0;
	return block;
}

/* Returns the last mapping that starts at or below @address, or NULL. */
static const struct ks_mapping *at_or_below(const struct ks_maps *maps, uint64_t address)
{
	if (!maps->count || address < maps->blocks.items->start)
		return NULL;

	const struct ks_maps_block *block = block_at(maps, address);
	const struct ks_mapping *mapping = block->items;

	for (size_t count = block->len, half; (half = count / 2); count -= half)
		mapping += mapping[half].start <= address ? half : 0;
	return mapping;
}

const struct ks_mapping *ks_maps_find(const struct ks_maps *maps, uint64_t address)
{
	const struct ks_mapping *mapping = at_or_below(maps, address);

	return mapping && address < mapping->end ? mapping : NULL;
}

const struct ks_mapping *ks_maps_last_starting_before(const struct ks_maps *maps, uint64_t address)
{
	return address ? at_or_below(maps, address - 1) : NULL;
}

/* Returns the index of the first mapping that ends above @address, or block->len. */
static size_t index_ending_after(const struct ks_maps_block *block, uint64_t address)
{
	size_t low = 0, high = block->len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (block->items[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

const struct ks_mapping *ks_maps_first_ending_after(const struct ks_maps *maps, uint64_t address)
{
	if (!maps->count)
		return NULL;

	const struct ks_maps_block *block = block_at(maps, address);
	size_t at = index_ending_after(block, address);

	if (at < block->len)
		return &block->items[at];
	return block + 1 < maps->blocks.items + maps->blocks.len ? block[1].items : NULL;
}

uint64_t ks_maps_next_start(const struct ks_maps *maps, uint64_t address, uint64_t limit)
{
	const struct ks_mapping *next = ks_maps_first_ending_after(maps, address);

	if (next && next->start <= address)
		next = ks_maps_first_ending_after(maps, next->end);
	return next ? KS_MIN(next->start, limit) : limit;
}

bool ks_maps_overlap(const struct ks_maps *maps, uint64_t start, uint64_t end)
{
	const struct ks_mapping *first = ks_maps_first_ending_after(maps, start);

	return start < end && first && first->start < end;
}

/* This may leave @block empty, or too long. */
static void insert_in_block(struct ks_maps_block *block, struct ks_mapping mapping)
{
	/*
	 * The mappings from @first up to @last overlap, and are replaced by at most three pieces.
	 */
	size_t first = index_ending_after(block, mapping.start), last = first, count = 0;
	struct ks_mapping pieces[3];

	while (last < block->len && block->items[last].start < mapping.end)
		last++;
	if (first < last && block->items[first].start < mapping.start) {
		pieces[count] = block->items[first];
		pieces[count++].end = mapping.start;
	}
	if (mapping.dso)
		pieces[count++] = mapping;
	if (first < last && block->items[last - 1].end > mapping.end) {
		struct ks_mapping *rest = &pieces[count++];

		*rest = block->items[last - 1];
		rest->offset += mapping.end - rest->start;
		rest->start = mapping.end;
	}

	KS_VEC_RESERVE(block, block->len + KS_ARRAY_LEN(pieces));
	memmove(block->items + first + count, block->items + last,
		(block->len - last) * sizeof(mapping));
	memcpy(block->items + first, pieces, count * sizeof(mapping));
	block->len += count - (last - first);
	if (block->len)
		block->start = block->items->start;
}

static void split_block(struct ks_maps *maps, size_t index)
{
	KS_VEC_RESERVE(&maps->blocks, maps->blocks.len + 1);

	struct ks_maps_block *block = &maps->blocks.items[index], whole = *block;
	size_t half = whole.len / 2;

	memmove(block + 1, block, (maps->blocks.len++ - index) * sizeof(*block));
	block[0] = new_block(whole.items, half);
	block[1] = new_block(whole.items + half, whole.len - half);
	free(whole.items);
}

void ks_maps_insert(struct ks_maps *maps, struct ks_mapping mapping)
{
	if (mapping.end <= mapping.start || (!maps->count && !mapping.dso))
		return;
	if (!maps->count) {
		KS_VEC_PUSH(&maps->blocks, new_block(&mapping, 1));
		maps->count = 1;
		return;
	}

	struct ks_maps_block *const first = block_at(maps, mapping.start);
	struct ks_maps_block *const end = maps->blocks.items + maps->blocks.len;
	struct ks_maps_block *next = first, *kept = first;

	/* The first block gets the mapping, and later ones only lose what it overlaps. */
	do {
		maps->count -= next->len;
		insert_in_block(next, mapping);
		maps->count += next->len;
		mapping.dso = NULL;
		if (next->len)
			*kept++ = *next;
		else
			free(next->items);
	} while (++next < end && next->start < mapping.end);

	if (kept < next) {
		memmove(kept, next, (size_t)(end - next) * sizeof(*next));
		maps->blocks.len -= (size_t)(next - kept);
	}
	if (first < kept && first->len > MAX_BLOCK_LEN)
		split_block(maps, (size_t)(first - maps->blocks.items));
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
