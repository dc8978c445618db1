/* guest_addresses.h - the part of guest.bpf.c that takes a gva to a gpa, and that to an hva. */
#pragma once

#define MAX_LEVELS 5

/* The loader sizes it. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct ks_bpf_region);
} regions SEC(".maps");

static __always_inline const struct ks_bpf_region *region_at(__u32 index)
{
	return bpf_map_lookup_elem(&regions, &index);
}

/* Returns 0 unless all @size bytes are in one region of RAM. */
static __always_inline __u64 find_hva(const struct ks_bpf_guest *guest, __u64 gpa, __u64 size)
{
	__u32 first = guest->first_region, count = guest->region_count;
	const struct ks_bpf_region *region;

	/* A step takes no branch on its outcome, or the verifier would follow 4,096 paths. */
	for (int step = 0; step < KS_BPF_GUEST_SLOT_BITS && count > 1; step++) {
		__u32 half = count / 2;

		region = region_at(first + half);
		if (!region)
			return 0;

		__u64 is_above = (gpa - region->gpa) >> 63;

		barrier_var(is_above);
		first += half & (is_above - 1);
		count -= half;
	}
	region = region_at(first);
	if (!region || gpa - region->gpa > region->size - size)
		return 0;
	return region->hva + gpa - region->gpa;
}

static __always_inline __u64 low_bits(__u64 value, __u32 count)
{
	return value & ((1ULL << count) - 1);
}

/* Returns 0 for an entry of the kernel's root table that has to be read from the guest. */
static __always_inline __u64 copied_root_entry(const struct ks_bpf_vm *vm, __u64 index)
{
	__u64 upper = index - KS_BPF_ROOT_ENTRIES;

	barrier_var(upper);
	return upper < KS_BPF_ROOT_ENTRIES ? vm->root_entries[upper] : 0;
}

/* This is the same walk as in guest/memory/paging.c. */
struct table_walk {
	__u64 gva, table;
	__u64 gpa;	  /* NO_ADDRESS until the walk has found it */
	__u32 top, shift; /* the bits of @gva between these index @table */
};

static __always_inline struct table_walk begin_walk(const struct ks_bpf_guest *guest, __u64 root,
						    __u64 gva)
{
	__u32 page = guest->page_shift, step = page - 3, top = guest->address_bits;

	return (struct table_walk){ gva, root, NO_ADDRESS, top,
				    page + (top - page - 1) / step * step };
}

static __always_inline __u64 walk_index(const struct table_walk *walk)
{
	return low_bits(walk->gva, walk->top) >> walk->shift;
}

/* Takes the table's @entry at that index, and returns whether it leads to another table. */
static __always_inline int walk_down(struct table_walk *walk, const struct ks_bpf_guest *guest,
				     __u64 entry)
{
	__u64 frame = entry & guest->frame_mask;

	if (!(entry & 1))
		return 0;
	if (walk->shift == guest->page_shift || (entry & guest->block_mask) == guest->block_value) {
		walk->gpa = frame - low_bits(frame, walk->shift) + low_bits(walk->gva, walk->shift);
		return 0;
	}
	walk->table = frame;
	walk->top = walk->shift;
	walk->shift -= guest->page_shift - 3;
	return 1;
}
