/* Which module or BPF program a sample fell in, while a made-up guest replaces them. */
#include "fake_guest.h"
#include "guest/kernel/loads.h"
#include "helpers.h"

struct scene {
	struct fake_guest guest;
	struct ks_guest_kernel *kernel;
	struct ks_guest_loads loads;
	uint64_t now_ns;
};

/* Rounds are far apart, so that no refresh has to wait for the cost of the last. */
static void next_round(struct scene *scene)
{
	ks_guest_loads_begin_round(&scene->loads, scene->now_ns += 10 * KS_NS_PER_S);
}

static void scene_init(struct scene *scene)
{
	*scene = (struct scene){ 0 };
	fake_guest_init(&scene->guest, (struct fake_options){ 0 });
	assert_int_equal(ks_guest_kernel_find(&ks_guest_x86_64, &scene->guest.ram,
					      scene->guest.hint, &scene->kernel, NULL),
			 0);
	scene->loads.code = ks_guest_code_new(scene->kernel);
	next_round(scene);
}

static void scene_fini(struct scene *scene)
{
	ks_guest_code_free(scene->loads.code);
	ks_guest_kernel_free(scene->kernel);
	fake_guest_fini(&scene->guest);
}

static const char *name_at(struct scene *scene, uint64_t gva, uint64_t uevent)
{
	const struct ks_symbol *function = ks_guest_loads_find(&scene->loads, gva, uevent)
						   ? ks_guest_code_function(scene->loads.code, gva)
						   : NULL;

	return function ? function->name : "";
}

/* The new one has all its addresses in common with the old. Its function is "Xs_open". */
static void replace_module(struct fake_guest *guest, char letter)
{
	*fake_at(guest, guest->module_gva + FAKE_MODULE_NAME) = (uint8_t)letter;
	*fake_at(guest, guest->module_names_gva + 1) = (uint8_t)letter;
	fake_add(guest, guest->module_load_id_gva, 1);
	fake_add(guest, guest->uevents_gva, 2);
}

TEST(the_count_of_uevents_puts_each_sample_in_its_own_module)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);

	uint64_t gva = scene.guest.module_text_gva;

	assert_string_equal(name_at(&scene, gva, 100), "fs_open");
	replace_module(&scene.guest, 'g');
	next_round(&scene);
	assert_string_equal(name_at(&scene, gva, 100), "fs_open");
	assert_string_equal(name_at(&scene, gva, 101), "");
	assert_string_equal(name_at(&scene, gva, 102), "gs_open");
	assert_string_equal(name_at(&scene, gva, 0), "gs_open");
}

TEST(without_that_count_the_round_of_the_change_has_no_names)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "fs_open");
	replace_module(&scene.guest, 'g');
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "");
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "gs_open");
}

TEST(a_module_that_came_and_went_within_a_round_has_no_name)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 100), "fs_open");
	replace_module(&scene.guest, 'g');
	replace_module(&scene.guest, 'f');
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 102), "");
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 104), "fs_open");
}

TEST(a_module_that_is_gone_does_not_get_the_symbols_of_the_next)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	replace_module(&scene.guest, 'g');
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 100), "");
}

TEST(other_uevents_cost_no_names_and_a_quiet_guest_costs_one_read)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	fake_add(&scene.guest, scene.guest.uevents_gva, 50);
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "fs_open");
	scene.guest.copies = 0;
	next_round(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "fs_open");
	assert_int_equal(scene.guest.copies, 1);
}

TEST(a_bpf_program_is_named_once_it_has_been_there_for_a_whole_round)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);

	struct fake_guest *guest = &scene.guest;

	assert_string_equal(name_at(&scene, guest->program_text_gva, 100), "bpf_prog_a");
	*fake_at(guest, guest->program_gva + FAKE_PROGRAM_NAME + 9) = 'b';
	next_round(&scene);
	assert_string_equal(name_at(&scene, guest->program_text_gva, 100), "");
	next_round(&scene);
	assert_string_equal(name_at(&scene, guest->program_text_gva, 100), "bpf_prog_b");
}

TEST(a_list_that_breaks_off_drops_no_module)
{
	KS_SCOPED(scene) scene;

	scene_init(&scene);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "fs_open");
	scene.guest.absent_gpa =
		(FAKE_TEXT_GPA + scene.guest.module_gva - scene.guest.text_gva) / 4096 * 4096;
	scene.guest.absent_bytes = 4096;
	next_round(&scene);
	ks_guest_loads_end_round(&scene.loads);
	assert_string_equal(name_at(&scene, scene.guest.module_text_gva, 0), "fs_open");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_count_of_uevents_puts_each_sample_in_its_own_module),
		cmocka_unit_test(without_that_count_the_round_of_the_change_has_no_names),
		cmocka_unit_test(a_module_that_came_and_went_within_a_round_has_no_name),
		cmocka_unit_test(a_module_that_is_gone_does_not_get_the_symbols_of_the_next),
		cmocka_unit_test(other_uevents_cost_no_names_and_a_quiet_guest_costs_one_read),
		cmocka_unit_test(a_bpf_program_is_named_once_it_has_been_there_for_a_whole_round),
		cmocka_unit_test(a_list_that_breaks_off_drops_no_module),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
