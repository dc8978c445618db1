/* guest_memory.h - the part of guest.bpf.c that walks a guest's page tables, and copies its memory.
 */
#pragma once

#define STACK_PIECES 5

/* Returns 0 for an address that is not in RAM. */
__noinline __u64 hva_of(__u64 gpa)
{
	struct work *work = this_work();

	for (__u32 i = 0; work && i < KS_BPF_GUEST_REGIONS && i < work->guest.region_count; i++) {
		const struct ks_bpf_region *region = &work->guest.regions[i];

		if (gpa - region->gpa < region->size)
			return region->hva + gpa - region->gpa;
	}
	return 0;
}

static __always_inline __u64 word_at_gpa(__u64 gpa)
{
	__u64 word = 0;

	if (bpf_probe_read_user(&word, sizeof(word), (void *)hva_of(gpa))) {
		struct work *work = this_work();

		if (work)
			work->has_missed = 1;
	}
	return word;
}

static __always_inline __u64 low_bits(__u64 value, __u32 count)
{
	return value & ((1ULL << count) - 1);
}

__noinline __u64 entry_of(__u64 table, __u64 index)
{
	struct work *work = this_work();
	__u64 upper = index - KS_BPF_ROOT_ENTRIES;

	if (work && table == work->guest.root_gpa) {
		__u64 kvm = work->capture.kvm;
		const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);

		barrier_var(upper);
		if (vm && upper < KS_BPF_ROOT_ENTRIES && vm->root_entries[upper])
			return vm->root_entries[upper];
	}
	return word_at_gpa(table + 8 * index);
}

/* This is the same walk as in guest/memory/paging.c. */
__noinline __u64 gpa_of(__u64 root, __u64 gva)
{
	struct work *work = this_work();

	if (!work)
		return NO_ADDRESS;

	const struct ks_bpf_guest *guest = &work->guest;
	__u32 page = guest->page_shift, step = page - 3, top = guest->address_bits;
	__u32 shift = page + (top - page - 1) / step * step;
	__u64 table = root;

	if (root == work->last_root && gva >> page == work->last_page)
		return work->last_gpa + low_bits(gva, page);
	for (int level = 0; level < 5; level++) {
		__u64 entry = entry_of(table, low_bits(gva, top) >> shift);

		if (!(entry & 1))
			break;
		table = entry & guest->frame_mask;
		if (shift == page || (entry & guest->block_mask) == guest->block_value) {
			__u64 gpa = table - low_bits(table, shift) + low_bits(gva, shift);

			work->last_root = root;
			work->last_page = gva >> page;
			work->last_gpa = gpa - low_bits(gpa, page);
			return gpa;
		}
		top = shift;
		shift -= step;
	}
	return NO_ADDRESS;
}

__noinline __u64 word_at(__u64 root, __u64 gva)
{
	return word_at_gpa(gpa_of(root, gva));
}

/* Adds a piece, which ends at the end of its page at the latest. Returns its size. */
__noinline __u64 take(__u64 root, __u64 gva, __u64 size)
{
	struct work *work = this_work();
	__u64 hva = hva_of(gpa_of(root, gva)), room = PIECE_BYTES - gva % PIECE_BYTES;

	if (!work || !hva)
		return 0;

	__u64 at = work->capture.piece_bytes;

	size = size < room ? size : room;
	barrier_var(size);
	if (at > ALL_PIECES_BYTES || size > PIECE_BYTES)
		return 0;

	struct ks_bpf_piece *piece = (void *)&work->pieces[at];

	if (bpf_probe_read_user(piece + 1, size, (void *)hva))
		return 0;
	*piece = (struct ks_bpf_piece){ gva, size };
	work->capture.piece_bytes += sizeof(*piece) + (size + 7) / 8 * 8;
	return size;
}

/* Returns where it stopped: at @end, or at a page that is not mapped. */
__noinline __u64 take_range(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < STACK_PIECES && gva < end; i++) {
		__u64 size = take(root, gva, end - gva);

		if (!size)
			break;
		gva += size;
	}
	return gva;
}

/* Tries each page. The host may have paged out any that the guest has not touched lately. */
__noinline int take_pages(__u64 root, __u64 gva, __u64 end)
{
	for (int i = 0; i < STACK_PIECES && gva < end; i++) {
		take(root, gva, end - gva);
		gva += PIECE_BYTES - gva % PIECE_BYTES;
	}
	return 0;
}
