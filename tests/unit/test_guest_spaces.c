/* Which file a sample fell in, while a made-up guest's task maps one after another. */
#include "fake_guest.h"
#include "guest/user/spaces.h"
#include "helpers.h"

#define CODE_GVA (FAKE_USER_GVA + 0x1010)
#define PAGE_A 0x10000
#define PAGE_B 0x20000
#define PAGE_C 0x30000
#define NO_PAGE 0

struct scene {
	struct fake_guest guest;
	struct ks_guest_kernel *kernel;
	struct ks_guest_files *files;
	struct ks_guest_spaces *spaces;
	uint64_t now_ns;
};

static void next_round(struct scene *scene)
{
	ks_guest_spaces_begin_round(scene->spaces, scene->now_ns += 200 * KS_NS_PER_MS);
}

/* The new file has the struct file and the inode of the old, as when a guest reuses them. */
static void map_file(struct scene *scene, char letter, uint64_t page_gpa)
{
	struct fake_guest *guest = &scene->guest;

	*fake_at(guest, guest->file_name_gva) = (uint8_t)letter;
	fake_put(guest, guest->inode_gva + FAKE_INODE_MODIFIED, (uint8_t)letter);
	fake_set_code_page(guest, page_gpa);
}

/* The first letter of the file's name, or '?'. */
static char file_of(struct scene *scene, uint64_t page_gpa)
{
	const struct ks_guest_task *task = &scene->guest.task;
	struct ks_guest_region_match match = ks_guest_spaces_find(
		scene->spaces, ks_guest_spaces_get(scene->spaces, task), task, CODE_GVA,
		(struct ks_guest_page){ .gpa = page_gpa ? page_gpa + CODE_GVA % 4096 : 0 });

	return *(match.is_certain ? match.region->file->path + strlen("/mnt/bin/") : "?");
}

/* The task has run file "a" for a while. */
static void scene_init(struct scene *scene)
{
	*scene = (struct scene){ 0 };
	fake_guest_init(&scene->guest, (struct fake_options){ 0 });
	assert_int_equal(ks_guest_kernel_find(&ks_guest_x86_64, &scene->guest.ram,
					      scene->guest.hint, &scene->kernel, NULL),
			 0);
	scene->files = ks_guest_files_new(scene->kernel, NULL, NULL);
	scene->spaces = ks_guest_spaces_new(scene->kernel, scene->files, 8);
	map_file(scene, 'a', PAGE_A);
	for (int round = 0; round < 3; round++) {
		next_round(scene);
		assert_int_equal(file_of(scene, PAGE_A), 'a');
		assert_int_equal(file_of(scene, NO_PAGE), 'a');
	}
	next_round(scene);
}

static void scene_fini(struct scene *scene)
{
	ks_guest_spaces_free(scene->spaces);
	ks_guest_files_free(scene->files);
	ks_guest_kernel_free(scene->kernel);
	fake_guest_fini(&scene->guest);
}

TEST(in_the_round_of_a_change_only_a_page_tells_the_file)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	map_file(&scene, 'b', PAGE_B);
	assert_int_equal(file_of(&scene, PAGE_A), 'a');
	assert_int_equal(file_of(&scene, PAGE_C), '?');
	assert_int_equal(file_of(&scene, PAGE_B), 'b');
	assert_int_equal(file_of(&scene, NO_PAGE), '?');
	next_round(&scene);
	assert_int_equal(file_of(&scene, NO_PAGE), 'b');
}

TEST(a_page_that_both_files_have_had_tells_nothing_in_that_round)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	map_file(&scene, 'b', PAGE_A);
	assert_int_equal(file_of(&scene, PAGE_A), '?');
	assert_int_equal(file_of(&scene, PAGE_A), '?');
	next_round(&scene);
	assert_int_equal(file_of(&scene, PAGE_A), 'b');
}

TEST(a_file_that_comes_and_goes_between_two_looks_makes_frames_there_uncertain)
{
	KS_SCOPED(scene) scene;
	int rounds = 0;

	scene_init(&scene);
	assert_int_equal(file_of(&scene, PAGE_B), '?');
	for (; file_of(&scene, NO_PAGE) == '?' && rounds < 100; rounds++) {
		assert_int_equal(file_of(&scene, PAGE_A), 'a');
		next_round(&scene);
	}
	assert_in_range(rounds, 10, 20);
}

TEST(a_mapping_that_only_grows_has_not_changed)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	fake_add(&scene.guest, scene.guest.code_vma_gva + FAKE_VMA_END, 4096);
	assert_int_equal(file_of(&scene, NO_PAGE), 'a');
	assert_int_equal(file_of(&scene, PAGE_A), 'a');
}

TEST(an_ended_process_keeps_its_files_for_its_last_samples_but_not_for_its_successor)
{
	KS_SCOPED(scene) scene;
	const struct ks_guest_task *task = &scene.guest.task;

	scene_init(&scene);
	fake_put(&scene.guest, task->gva + FAKE_TASK_MM, 0);
	assert_int_equal(file_of(&scene, NO_PAGE), 'a');
	assert_int_equal(file_of(&scene, PAGE_A), 'a');
	assert_int_equal(file_of(&scene, PAGE_B), '?');

	fake_put(&scene.guest, task->gva + FAKE_TASK_MM, task->mm_gva);
	map_file(&scene, 'b', PAGE_A);
	next_round(&scene);
	next_round(&scene);
	assert_int_equal(ks_guest_spaces_get(scene.spaces, task)->number, 1);
	assert_int_equal(file_of(&scene, PAGE_A), 'b');
}

TEST(a_page_of_an_ended_process_that_was_never_seen_has_no_file)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	map_file(&scene, 'b', PAGE_B);
	assert_int_equal(file_of(&scene, NO_PAGE), '?');
	next_round(&scene);
	fake_put(&scene.guest, scene.guest.task.gva + FAKE_TASK_MM, 0);
	assert_int_equal(file_of(&scene, PAGE_C), '?');
}

TEST(an_extent_is_a_mapping_or_the_whole_gap_between_two)
{
	KS_SCOPED(scene) scene;
	struct ks_guest_extent below, code, above;

	scene_init(&scene);
	assert_true(ks_guest_extent_find(scene.kernel, &scene.guest.task, 0x20000, &below));
	assert_true(below.first <= 0x10000 && below.last == FAKE_USER_GVA - 1 && !below.is_code);
	assert_true(
		ks_guest_extent_find(scene.kernel, &scene.guest.task, FAKE_USER_GVA + 4100, &code));
	assert_true(code.first == FAKE_USER_GVA + 4096 && code.is_code);
	assert_true(
		ks_guest_extent_find(scene.kernel, &scene.guest.task, 2 * FAKE_USER_GVA, &above));
	assert_true(above.first == code.last + 1 && !above.is_code);

	fake_put(&scene.guest, scene.guest.task.gva + FAKE_TASK_MM, 0);
	assert_false(ks_guest_extent_find(scene.kernel, &scene.guest.task, 0x20000, &below));
}

TEST(samples_in_a_known_page_cost_one_read_a_round)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	scene.guest.copies = 0;
	for (int sample = 0; sample < 100; sample++)
		assert_int_equal(file_of(&scene, PAGE_A), 'a');
	assert_int_equal(scene.guest.copies, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(in_the_round_of_a_change_only_a_page_tells_the_file),
		cmocka_unit_test(a_page_that_both_files_have_had_tells_nothing_in_that_round),
		cmocka_unit_test(
			a_file_that_comes_and_goes_between_two_looks_makes_frames_there_uncertain),
		cmocka_unit_test(a_mapping_that_only_grows_has_not_changed),
		cmocka_unit_test(
			an_ended_process_keeps_its_files_for_its_last_samples_but_not_for_its_successor),
		cmocka_unit_test(a_page_of_an_ended_process_that_was_never_seen_has_no_file),
		cmocka_unit_test(an_extent_is_a_mapping_or_the_whole_gap_between_two),
		cmocka_unit_test(samples_in_a_known_page_cost_one_read_a_round),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
