/* A guest's files, as its page cache shows them. */
#include "fake_guest.h"
#include "guest/user/page_cache.h"
#include "guest/user/paths.h"
#include "helpers.h"

#define PAGE UINT64_C(4096)
#define HOLE UINT64_MAX

struct scene {
	struct fake_guest guest;
	struct ks_guest_kernel *kernel;
	struct ks_guest_files *files;
	struct ks_guest_file *file;
};

static void scene_init(struct scene *scene)
{
	struct fake_guest *guest = &scene->guest;

	fake_guest_init(guest, (struct fake_options){ .page_cache = true });
	assert_int_equal(ks_guest_kernel_find(&ks_guest_x86_64, &guest->ram, guest->hint,
					      &scene->kernel, NULL),
			 0);

	struct ks_guest_inode inode = ks_guest_inode_read(scene->kernel, guest->inode_gva);

	scene->files = ks_guest_files_new(scene->kernel, NULL, NULL);
	scene->file = ks_guest_files_get(scene->files, &inode, "/app");
}

static void scene_fini(struct scene *scene)
{
	ks_guest_files_free(scene->files);
	ks_guest_kernel_free(scene->kernel);
	fake_guest_fini(&scene->guest);
}

static uint64_t word_of_page(struct scene *scene, uint64_t index)
{
	uint64_t word;

	return ks_image_read(scene->file->image, index * PAGE, &word, sizeof(word)) ? word : HOLE;
}

TEST(each_page_of_a_folio_is_found_and_no_other)
{
	KS_SCOPED(scene) scene;
	uint64_t word, offset;

	scene_init(&scene);
	assert_string_equal(ks_build_id_hex(&scene.file->image->build_id).text, "12345678");
	for (uint64_t index = 1; index < 200; index++)
		assert_int_equal(word_of_page(&scene, index),
				 index >= 64 && index < 68 ? index : HOLE);
	/* This index lies beyond the tree, and has the low bits of one that is in it. */
	assert_false(ks_page_cache_read(scene.kernel, scene.guest.cache_gva, (4096 + 64) * PAGE,
					&word, 8, &(struct ks_xarray_leaf){ 0 }));
	assert_int_equal(
		ks_page_cache_owner(scene.kernel, scene.guest.folio_gpa + 2 * PAGE + 5, &offset),
		scene.guest.cache_gva);
	assert_int_equal(offset, 66 * PAGE + 5);
}

TEST(a_page_that_is_being_read_in_is_a_hole_until_the_next_round)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	fake_put(&scene.guest, scene.guest.folio_gva, 0);
	assert_int_equal(word_of_page(&scene, 65), HOLE);
	fake_put(&scene.guest, scene.guest.folio_gva, FAKE_PAGE_UPTODATE);

	uint64_t serial = scene.file->image->serial;

	ks_guest_files_begin_round(scene.files, true);
	assert_int_not_equal(scene.file->image->serial, serial);
	assert_int_equal(word_of_page(&scene, 65), 65);
}

TEST(a_page_that_is_another_file_s_or_not_resident_is_a_hole)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	scene.guest.absent_gpa = scene.guest.folio_gpa;
	scene.guest.absent_bytes = PAGE;
	assert_int_equal(word_of_page(&scene, 64), HOLE);
	assert_int_equal(word_of_page(&scene, 65), 65);
	fake_add(&scene.guest, scene.guest.folio_gva + FAKE_PAGE_CACHE, 64);
	assert_int_equal(word_of_page(&scene, 66), HOLE);
}

/* The tree's leaf is read once a round, and the guest may give a page to another index meanwhile.
 */
TEST(a_folio_that_has_left_the_tree_gives_no_bytes)
{
	KS_SCOPED(scene) scene;
	struct ks_xarray_leaf leaf = { 0 };
	uint64_t word;

	scene_init(&scene);
	assert_true(ks_page_cache_read(scene.kernel, scene.guest.cache_gva, 64 * PAGE, &word, 8,
				       &leaf));
	leaf.entries[10] = leaf.entries[0];
	assert_false(ks_page_cache_read(scene.kernel, scene.guest.cache_gva, 74 * PAGE, &word, 8,
					&leaf));
}

TEST(a_rewritten_file_is_another_file)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	fake_add(&scene.guest, scene.guest.inode_gva + FAKE_INODE_MODIFIED, 1);
	assert_int_equal(word_of_page(&scene, 64), HOLE);

	struct ks_guest_inode inode = ks_guest_inode_read(scene.kernel, scene.guest.inode_gva);
	uint32_t number = scene.file->number;

	scene.file = ks_guest_files_get(scene.files, &inode, "/app");
	assert_int_not_equal(scene.file->number, number);
	assert_int_equal(word_of_page(&scene, 64), 64);
}

TEST(the_sampled_page_tells_the_file_of_a_process_that_has_ended)
{
	for (uint32_t rewritten = 0; rewritten < 2; rewritten++) {
		KS_SCOPED(scene) scene;

		scene_init(&scene);

		KS_AUTO(ks_guest_spaces) spaces = ks_guest_spaces_new(scene.kernel, scene.files, 8);
		struct ks_guest_task task = scene.guest.task;
		struct ks_guest_page page = { scene.guest.folio_gpa + PAGE + 0x123,
					      .inode_gva = scene.guest.inode_gva };

		ks_guest_spaces_forget(spaces);
		ks_guest_spaces_begin_round(spaces, 0);
		fake_put(&scene.guest, task.gva + FAKE_TASK_MM, 0);
		fake_put(&scene.guest, page.inode_gva + FAKE_INODE_MODIFIED_NS, rewritten);

		struct ks_guest_region_match match = ks_guest_spaces_find(
			spaces, ks_guest_spaces_get(spaces, &task), &task, 0x7f0000005123, page);

		assert_int_equal(match.is_certain, !rewritten);
		if (!match.is_certain)
			continue;
		assert_string_equal(match.region->file->path, "/mnt/bin/app");
		assert_int_equal(ks_guest_region_offset(match.region, 0x7f0000005123),
				 65 * PAGE + 0x123);
	}
}

TEST(reading_what_is_cached_has_a_limit_in_each_round)
{
	KS_SCOPED(scene) scene;
	size_t reads = 0;

	scene_init(&scene);
	while (reads < 10000000 && word_of_page(&scene, 64) != HOLE)
		reads++;
	assert_in_range(reads, 1000000, 3000000);
	ks_guest_files_begin_round(scene.files, false);
	assert_int_equal(word_of_page(&scene, 64), 64);
}

TEST(a_cgroup_has_its_path)
{
	KS_SCOPED(scene) scene;
	KS_SCOPED(ks_buf) path = { 0 };

	scene_init(&scene);
	assert_true(ks_guest_cgroup_path(scene.kernel, scene.guest.task.cgroup_gva, &path));
	assert_string_equal(ks_buf_text(&path), "/web.slice/app.scope");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_page_of_a_folio_is_found_and_no_other),
		cmocka_unit_test(a_page_that_is_being_read_in_is_a_hole_until_the_next_round),
		cmocka_unit_test(a_page_that_is_another_file_s_or_not_resident_is_a_hole),
		cmocka_unit_test(a_folio_that_has_left_the_tree_gives_no_bytes),
		cmocka_unit_test(a_rewritten_file_is_another_file),
		cmocka_unit_test(the_sampled_page_tells_the_file_of_a_process_that_has_ended),
		cmocka_unit_test(reading_what_is_cached_has_a_limit_in_each_round),
		cmocka_unit_test(a_cgroup_has_its_path),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
