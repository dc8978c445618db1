/* Struct offsets without BTF, on pages of Debian's kernels. Their BTF is the judge. */
#include "helpers.h"

#include "base/text.h"
#include "guest_excerpt.h"

static const char *const paths[] = {
	FIXTURES "/structs-5.10.xz",
	FIXTURES "/structs-7.xz",
	FIXTURES "/structs-6.12-arm64.xz",
};

/* Returns how many offsets were found, and fails if one of them is wrong. */
static size_t count_inferred(struct guest_excerpt *guest)
{
	struct ks_inferred inferred = ks_guest_infer(&guest->kernel);
	size_t count = 0;

	for (size_t i = 0; i < LAYOUT_MEMBERS; i++) {
		uint32_t offset = layout_member(&inferred.layout, i);

		if (offset != KS_BTF_ABSENT && offset != layout_member(&guest->truth.layout, i))
			fail_msg("%s is not at %u; page %td is absent", layout_member_name(i),
				 offset, guest->absent ? guest->absent - guest->pages : -1);
		count += offset != KS_BTF_ABSENT;
	}
	if (inferred.vmemmap_gva)
		assert_int_equal(inferred.vmemmap_gva, guest->truth.vmemmap_gva);
	return count;
}

static uint8_t *bytes_at(struct guest_excerpt *guest, uint64_t gva)
{
	uint64_t gpa = ks_vspace_translate(&guest->kernel.space, gva);
	struct excerpt_page *page = ks_map_get(&guest->by_gpa, gpa - gpa % EXCERPT_PAGE_BYTES);

	assert_non_null(page);
	return page->bytes + gpa % EXCERPT_PAGE_BYTES;
}

/* Copies a member of each task to another offset. */
static void copy_member(struct guest_excerpt *guest, uint32_t to, uint32_t from, size_t size)
{
	uint32_t link = guest->truth.layout.task.tasks;
	struct ks_guest_list ring = ks_guest_list_at(guest->kernel.at.init_task + link, 1000);

	do {
		uint8_t bytes[8];

		if (ks_vspace_read(&guest->kernel.space, ring.node - link + from, bytes, size) &&
		    ks_vspace_read(&guest->kernel.space, ring.node - link + to, (uint8_t[8]){ 0 },
				   size))
			memcpy(bytes_at(guest, ring.node - link + to), bytes, size);
	} while (ks_guest_list_next(&guest->kernel, &ring));
}

TEST(all_that_is_read_of_a_guest_is_found_where_btf_has_it)
{
	static const char *const not_needed[] = { "hot.", "section.", "inode.generation", "rb_" };

	for (size_t i = 0; i < KS_ARRAY_LEN(paths); i++) {
		KS_SCOPED(guest_excerpt) guest;

		guest_excerpt_init(&guest, paths[i]);
		assert_true(count_inferred(&guest) > 80);
		ks_guest_infer_layout(&guest.kernel);
		assert_int_equal(guest.kernel.vmemmap_gva, guest.truth.vmemmap_gva);
		for (size_t member = 0; member < LAYOUT_MEMBERS; member++) {
			bool is_needed =
				layout_member(&guest.truth.layout, member) != KS_BTF_ABSENT;

			for (size_t n = 0; is_needed && n < KS_ARRAY_LEN(not_needed); n++)
				is_needed =
					!ks_starts_with(layout_member_name(member), not_needed[n]);
			if (is_needed &&
			    layout_member(&guest.kernel.layout, member) == KS_BTF_ABSENT)
				fail_msg("%s: %s is absent", paths[i], layout_member_name(member));
		}
	}
}

TEST(a_page_that_is_not_resident_can_cost_offsets_but_moves_none)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(paths); i++) {
		KS_SCOPED(guest_excerpt) guest;

		guest_excerpt_init(&guest, paths[i]);

		size_t all = count_inferred(&guest), harmless = 0;

		for (size_t page = 0; page < guest.page_count; page++) {
			guest.absent = &guest.pages[page];
			harmless += count_inferred(&guest) == all;
		}
		assert_in_range(harmless, guest.page_count / 2, guest.page_count - 1);
	}
}

/* Only a descendant of process 1 shows where execs are counted. */
TEST(processes_behind_a_break_in_the_ring_are_reached_from_its_end)
{
	KS_SCOPED(guest_excerpt) guest;

	guest_excerpt_init(&guest, paths[0]);

	const __auto_type at = &guest.truth.layout.task;
	uint64_t node = guest.kernel.at.init_task + at->tasks;

	for (int step = 0; step < 20; step++)
		node = ks_vspace_u64(&guest.kernel.space, node);
	memset(bytes_at(&guest, node), 0, 16);
	assert_int_equal(ks_guest_infer(&guest.kernel).layout.task.exec_id, at->exec_id);
}

TEST(a_member_that_fits_in_two_places_is_left_out)
{
	KS_SCOPED(guest_excerpt) guest;

	guest_excerpt_init(&guest, paths[0]);

	const __auto_type at = &guest.truth.layout.task;

	copy_member(&guest, at->tasks - 8, at->stack, 8);

	struct ks_guest_layout found = ks_guest_infer(&guest.kernel).layout;

	assert_int_equal(found.task.stack, KS_BTF_ABSENT);
	assert_int_equal(found.task.comm, at->comm);
	assert_int_equal(found.mm.root, guest.truth.layout.mm.root);
}

TEST(nothing_is_taken_from_a_kernel_whose_members_are_shuffled)
{
	KS_SCOPED(guest_excerpt) guest;

	guest_excerpt_init(&guest, paths[0]);

	/* In this kernel, the canary lies between the ids and the parents. */
	const __auto_type at = &guest.truth.layout.task;

	copy_member(&guest, at->tid + 24, at->stack, 8);
	assert_int_equal(count_inferred(&guest), 0);
}

TEST(a_later_call_adds_to_what_is_known)
{
	KS_SCOPED(guest_excerpt) guest;

	guest_excerpt_init(&guest, paths[1]);

	uint64_t modules = guest.kernel.at.modules;

	guest.kernel.at.modules = 0;
	ks_guest_infer_layout(&guest.kernel);
	assert_int_equal(guest.kernel.layout.module.text, KS_BTF_ABSENT);
	guest.kernel.at.modules = modules;
	guest.kernel.at.bpf_programs = 0;
	ks_guest_infer_layout(&guest.kernel);
	assert_int_equal(guest.kernel.layout.module.text, guest.truth.layout.module.text);
	assert_int_equal(guest.kernel.layout.bpf.list, guest.truth.layout.bpf.list);
}

/* Each slot of the root node is made to lead to that node again, as an inner one. */
TEST(a_tree_without_end_takes_a_bounded_number_of_reads)
{
	KS_SCOPED(guest_excerpt) guest;

	guest_excerpt_init(&guest, paths[1]);

	const struct ks_guest_layout *at = &guest.truth.layout;
	struct ks_vspace *space = &guest.kernel.space;
	uint64_t first = ks_vspace_u64(space, guest.kernel.at.init_task + at->task.tasks);
	uint64_t mm = ks_vspace_u64(space, first - at->task.tasks + at->task.mm);
	uint64_t node = ks_vspace_u64(space, mm + at->mm.maple_root) / 256 * 256;
	uint64_t entry = node | 2 << 3 | 2;

	for (uint32_t slot = at->maple.slots; slot < 256; slot += 8)
		memcpy(bytes_at(&guest, node + slot), &entry, 8);
	memcpy(bytes_at(&guest, mm + at->mm.maple_root), &entry, 8);
	assert_true(count_inferred(&guest) > 10);
	assert_in_range(guest.copies, 30000, 70000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(all_that_is_read_of_a_guest_is_found_where_btf_has_it),
		cmocka_unit_test(a_page_that_is_not_resident_can_cost_offsets_but_moves_none),
		cmocka_unit_test(processes_behind_a_break_in_the_ring_are_reached_from_its_end),
		cmocka_unit_test(a_member_that_fits_in_two_places_is_left_out),
		cmocka_unit_test(nothing_is_taken_from_a_kernel_whose_members_are_shuffled),
		cmocka_unit_test(a_later_call_adds_to_what_is_known),
		cmocka_unit_test(a_tree_without_end_takes_a_bounded_number_of_reads),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
