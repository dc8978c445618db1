#include "guest/kernel/xarray.h"

#define MAX_DEPTH 16

static bool is_node(uint64_t entry, uint32_t mark)
{
	return (entry & 3) == mark && ks_is_kernel_gva(entry);
}

/* Reads the slots of the node at @gva. Returns by how many bits an index is shifted there. */
static unsigned int read_node(struct ks_vspace *space, const struct ks_guest_layout *layout,
			      uint64_t gva, size_t count, uint64_t *slots)
{
	uint32_t offsets[KS_XARRAY_MAX_SLOTS + 1];
	uint64_t values[KS_XARRAY_MAX_SLOTS + 1] = { 0 };

	for (size_t i = 0; i < count; i++)
		offsets[i] = layout->xa_node.slots + 8 * (uint32_t)i;
	offsets[count] = layout->xa_node.shift;
	ks_vspace_members(space, gva, offsets, count + 1, values);
	for (size_t i = 0; i < count; i++) {
		/* Such an entry of a large folio refers to another slot of its node. */
		bool is_sibling = (values[i] & 3) == KS_XARRAY_MARK && values[i] >> 2 < count;

		slots[i] = is_sibling ? values[values[i] >> 2] : values[i];
	}
	return values[count] & 63;
}

static void find_leaf(struct ks_vspace *space, const struct ks_guest_layout *layout, size_t count,
		      struct ks_xarray_leaf *leaf)
{
	uint64_t entry = ks_vspace_u64(space, leaf->cache_gva + layout->cache.root);
	uint64_t index = leaf->first_index;
	uint32_t mark = layout->xa_node.mark;

	/* A tree with no node holds only the first page. */
	if (!is_node(entry, mark)) {
		leaf->entries[0] = index ? 0 : entry;
		return;
	}
	for (int depth = 0; is_node(entry, mark) && depth < MAX_DEPTH; depth++) {
		unsigned int shift = read_node(space, layout, entry - mark, count, leaf->entries);

		if (!depth && index >> shift >= count)
			entry = 0;
		else if (shift)
			entry = leaf->entries[(index >> shift) % count];
		else
			return;
	}
	/* Above the leaves, one entry stands for all of these pages: a huge folio, or a hole. */
	for (size_t i = 0; i < count; i++)
		leaf->entries[i] = entry;
}

uint64_t ks_xarray_folio(struct ks_vspace *space, const struct ks_guest_layout *layout,
			 uint64_t cache_gva, uint64_t index, struct ks_xarray_leaf *leaf)
{
	size_t count = (layout->xa_node.tags - layout->xa_node.slots) / 8;

	if (!count || count > KS_XARRAY_MAX_SLOTS)
		return 0;
	if (leaf->cache_gva != cache_gva || index - leaf->first_index >= count) {
		*leaf = (struct ks_xarray_leaf){ cache_gva, .first_index = index - index % count };
		find_leaf(space, layout, count, leaf);
	}

	uint64_t entry = leaf->entries[index % count];

	return ks_is_kernel_gva(entry) && !(entry & 3) ? entry : 0;
}
