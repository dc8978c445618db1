/* guest_memory.h - the part of guest.bpf.c that reads a guest's memory at a sample. */
#pragma once

#define STACK_PIECES 5

/* Returns 0 for an address that is not in RAM. */
__noinline __u64 hva_of(__u64 gpa)
{
	struct work *work = this_work();

	return work ? find_hva(&work->guest, gpa, sizeof(__u64)) : 0;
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

__noinline __u64 entry_of(__u64 table, __u64 index)
{
	struct work *work = this_work();

	if (work && table == work->guest.root_gpa) {
		__u64 kvm = work->capture.kvm;
		const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);
		__u64 entry = vm ? copied_root_entry(vm, index) : 0;

		if (entry)
			return entry;
	}
	return word_at_gpa(table + 8 * index);
}

__noinline __u64 gpa_of(__u64 root, __u64 gva)
{
	struct work *work = this_work();

	if (!work)
		return NO_ADDRESS;

	struct table_walk walk = begin_walk(&work->guest, root, gva);
	__u32 page = work->guest.page_shift;

	if (root == work->last_root && gva >> page == work->last_page)
		return work->last_gpa + low_bits(gva, page);
	for (int level = 0; level < MAX_LEVELS; level++)
		if (!walk_down(&walk, &work->guest, entry_of(walk.table, walk_index(&walk))))
			break;
	if (walk.gpa != NO_ADDRESS) {
		work->last_root = root;
		work->last_page = gva >> page;
		work->last_gpa = walk.gpa - low_bits(walk.gpa, page);
	}
	return walk.gpa;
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
