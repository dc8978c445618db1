#include "guest/kernel/xarray.h"

#define MAX_DEPTH 16
/* An entry of a large folio that is below this refers to another slot of its node. */
#define MAX_SIBLING_ENTRY 256

static bool is_node(uint64_t entry, uint32_t mark)
{
	return (entry & 3) == mark && ks_is_kernel_gva(entry);
}

uint64_t ks_xarray_folio(struct ks_vspace *space, const struct ks_guest_layout *layout,
			 uint64_t cache_gva, uint64_t index)
{
	const __auto_type at = &layout->xa_node;
	uint64_t entry = ks_vspace_u64(space, cache_gva + layout->cache.root);
	uint64_t slot_mask = (at->tags - at->slots) / 8 - 1;

	/* A tree with no node holds only the first page. */
	if (index && !is_node(entry, at->mark))
		return 0;
	for (int depth = 0; is_node(entry, at->mark) && depth < MAX_DEPTH; depth++) {
		uint64_t node = entry - at->mark, slots = node + at->slots;
		unsigned int shift = ks_vspace_u32(space, node + at->shift) & 63;

		if (!depth && index >> shift > slot_mask)
			return 0;
		entry = ks_vspace_u64(space, slots + 8 * (index >> shift & slot_mask));
		if ((entry & 3) == KS_XARRAY_MARK && entry < MAX_SIBLING_ENTRY)
			entry = ks_vspace_u64(space, slots + 8 * (entry >> 2));
	}
	return ks_is_kernel_gva(entry) && !(entry & 3) ? entry : 0;
}
