/* Stacks are made up of return addresses into the code below, which never runs. */
#include <link.h>

#include "base/file.h"
#include "helpers.h"
#include "program/solver/sp_solver.h"

#ifdef __x86_64__

/* Each label "after_…" is a return address, and each "in_…" a place for a sample. */
__asm__(".macro begin name\n .p2align 4\n \\name: .cfi_startproc\n .endm\n"
	".macro enter_frame name\n begin \\name\n push %rbx\n .cfi_def_cfa_offset 16\n"
	" .cfi_offset rbx, -16\n .endm\n"
	".macro undo_frame\n pop %rbx\n .cfi_def_cfa_offset 8\n .endm\n"
	".macro finish\n undo_frame\n ret\n .cfi_endproc\n .endm\n"
	".pushsection .text\n"

	"begin thread_start\n .cfi_undefined rip\n call dispatch\n"
	/* As in glibc, the thread then exits. That marks the outermost frame where no FDE does. */
	"after_start: mov %rax, %rdi\n mov $60, %eax\n syscall\n hlt\n .cfi_endproc\n"

	"enter_frame dispatch\n"
	" call leaf\n after_leaf:\n"
	" call worker\n after_worker:\n"
	" call wrapper\n after_wrapper:\n"
	" call stub\n after_stub:\n"
	" call *%rax\n after_pointer:\n"
	" call *%rbx\n after_register:\n"
	" call recurse\n after_recurse:\n"
	" finish\n"

	"enter_frame worker\n"
	" call leaf\n after_inner_leaf:\n"
	" call *8(%rdi)\n after_inner_pointer:\n"
	" finish\n"

	"enter_frame recurse\n"
	" call leaf\n after_first_call:\n"
	"in_recursion_before: test %eax, %eax\n jz 1f\n"
	" call recurse\n after_recursion:\n"
	"in_recursion_after: inc %eax\n"
	"1: finish\n"

	"enter_frame wrapper\n undo_frame\n jmp leaf\n .cfi_endproc\n"
	"begin stub\n jmp *leaf_slot(%rip)\n .cfi_endproc\n"
	"begin leaf\n inc %eax\n in_leaf: ret\n .cfi_endproc\n"
	"begin other_leaf\n dec %eax\n in_other_leaf: ret\n .cfi_endproc\n"
	".popsection\n"
	".pushsection .data\n leaf_slot: .quad leaf\n .popsection\n");

/* NOLINTBEGIN(readability-identifier-naming) */
extern const char leaf[], other_leaf[], worker[], in_leaf[], in_other_leaf[], in_recursion_before[],
	in_recursion_after[], after_start[], after_leaf[], after_worker[], after_wrapper[],
	after_stub[], after_pointer[], after_register[], after_recurse[], after_inner_leaf[],
	after_inner_pointer[], after_first_call[], after_recursion[];
/* NOLINTEND(readability-identifier-naming) */

enum { RBX = 3, WORDS = 4096 };
#define TOP UINT64_C(0x7ffd00000000)
#define NO_ANSWER (-1)

static struct {
	struct ks_buf file;
	uint64_t bias, hole_start, hole_end;
	struct ks_image *image;
	struct ks_unwinder *unwinder;
	struct ks_sp_solver *solver;
	uint64_t stack[WORDS], rbx;
	size_t lookups;
} scene;

static bool read_file(void *context KS_UNUSED, uint64_t offset, void *to, size_t size)
{
	memcpy(to, scene.file.items + offset, size);
	return offset < scene.hole_start || offset >= scene.hole_end;
}

static int note_bias(struct dl_phdr_info *info, size_t size KS_UNUSED, void *context KS_UNUSED)
{
	scene.bias = info->dlpi_addr;
	return 1;
}

static int set_up(void **state KS_UNUSED)
{
	memset(&scene, 0, sizeof(scene));
	dl_iterate_phdr(note_bias, NULL);
	assert_int_equal(ks_read_file("/proc/self/exe", INT32_MAX, &scene.file, NULL), 0);
	scene.image = ks_image_new((struct ks_image_source){ read_file, .size = scene.file.len });
	scene.unwinder = ks_unwinder_new();
	scene.solver = ks_sp_solver_new();
	return 0;
}

static int tear_down(void **state KS_UNUSED)
{
	ks_sp_solver_free(scene.solver);
	ks_unwinder_free(scene.unwinder);
	ks_image_free(scene.image);
	ks_buf_fini(&scene.file);
	return 0;
}

static struct ks_span bytes_at(void *context KS_UNUSED, uint64_t address, size_t size)
{
	uint64_t left = TOP - address;

	if (left < size || left > sizeof(scene.stack))
		return (struct ks_span){ 0 };
	return (struct ks_span){ (const uint8_t *)(scene.stack + WORDS) - left, left };
}

static bool find_code(void *context KS_UNUSED, uint64_t address, struct ks_code_place *out)
{
	scene.lookups++;
	*out = (struct ks_code_place){ scene.image, .offset = ks_image_offset_of(
							    scene.image, address - scene.bias) };
	return out->offset != KS_NOT_IN_IMAGE;
}

static bool read_slot(void *context KS_UNUSED, uint64_t address, uint64_t *out)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the slot is in this very process. */
	memcpy(out, (const void *)(uintptr_t)address, sizeof(*out));
	return true;
}

/* Returns how many words lie above the stack pointer that is found. */
static int solve_stack(const char *ip)
{
	const struct ks_process_view view = { &ks_abi_x86_64, UINT64_MAX, bytes_at,
					      .find_code = find_code };
	struct ks_sp_problem problem = { &view, .read_slot = read_slot,
					 .low = TOP - sizeof(scene.stack), .high = TOP };

	problem.registers.is_interrupted = true;
	for (unsigned int i = 0; i < view.abi->ip; i++)
		if (i != view.abi->sp)
			ks_register_set(&problem.registers, i, i == RBX ? scene.rbx : 0);
	ks_register_set(&problem.registers, view.abi->ip, (uintptr_t)ip);

	uint64_t sp = ks_sp_solve(scene.solver, scene.unwinder, &problem);

	return sp ? (int)((TOP - sp) / 8) : NO_ANSWER;
}

static void fill(const char *const *words, size_t count)
{
	memset(scene.stack, 0, sizeof(scene.stack));
	for (size_t i = 0; i < count; i++)
		scene.stack[WORDS - 1 - i] = (uintptr_t)words[i];
}

/* The words come from the top down. A frame is its return address and the saved rbx. */
#define SOLVE(ip, ...)                                                                             \
	(fill((const char *[]){ __VA_ARGS__ }, KS_ARRAY_LEN(((const char *[]){ __VA_ARGS__ }))),   \
	 solve_stack(ip))

TEST(a_direct_call_is_told_from_old_frames)
{
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_worker, 0, after_inner_leaf), 5);
	/* The worker has returned, and its return address has been overwritten. */
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_leaf, 0, after_inner_leaf), 3);
}

TEST(tail_calls_and_slots_are_followed)
{
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_wrapper), 3);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_stub), 3);
	assert_int_equal(SOLVE(in_other_leaf, after_start, 0, after_wrapper), NO_ANSWER);
	assert_int_equal(SOLVE(in_other_leaf, after_start, 0, after_stub), NO_ANSWER);
}

TEST(the_unwind_has_to_reach_the_outermost_frame)
{
	assert_int_equal(SOLVE(in_leaf, 0, 0, after_worker, 0, after_inner_leaf), NO_ANSWER);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, 0, after_worker, 0, after_inner_leaf),
			 NO_ANSWER);
}

TEST(a_preserved_register_tells_where_its_call_went)
{
	scene.rbx = (uintptr_t)other_leaf;
	assert_int_equal(SOLVE(in_other_leaf, after_start, 0, after_register), 3);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_register), NO_ANSWER);
}

TEST(a_call_through_a_pointer_needs_more_evidence)
{
	assert_int_equal(SOLVE(in_other_leaf, after_start, 0, after_pointer), NO_ANSWER);
	assert_int_equal(
		SOLVE(in_other_leaf, after_start, 0, after_pointer, 0, after_inner_pointer),
		NO_ANSWER);
}

TEST(an_earlier_stack_proves_such_a_call)
{
	assert_int_equal(SOLVE(worker, after_start, 0, after_pointer), NO_ANSWER);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_pointer, 0, after_inner_leaf), 5);
	assert_int_equal(SOLVE(worker, after_start, 0, after_pointer), 3);
}

/* Both samples have the same words on the stack, of which the second has outlived a frame. */
TEST(the_last_call_tells_the_depth_of_a_recursion)
{
	assert_int_equal(SOLVE(in_recursion_before, after_start, 0, after_recurse, 0,
			       after_recursion, 0, after_first_call),
			 6);
	assert_int_equal(SOLVE(in_recursion_after, after_start, 0, after_recurse, 0,
			       after_recursion, 0, after_first_call),
			 4);
}

TEST(functions_are_found_without_their_tables)
{
	struct ks_image_part header, frames;

	assert_true(ks_image_section_named(scene.image, ".eh_frame_hdr", &header));
	assert_true(ks_image_section_named(scene.image, ".eh_frame", &frames));
	scene.hole_start = KS_MIN(header.offset, frames.offset);
	scene.hole_end = KS_MAX(header.offset + header.size, frames.offset + frames.size);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_worker, 0, after_inner_leaf), 5);
	assert_int_equal(SOLVE(in_leaf, after_start, 0, after_wrapper, 0, after_inner_leaf), 3);
}

TEST(a_stack_of_nothing_but_return_addresses_takes_bounded_work)
{
	for (size_t i = 0; i < WORDS; i++)
		scene.stack[i] = (uintptr_t)after_inner_pointer;
	assert_int_equal(solve_stack(in_leaf), NO_ANSWER);
	assert_in_range(scene.lookups, WORDS, 4 * WORDS);
}

#define WITH_SCENE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_SCENE(a_direct_call_is_told_from_old_frames),
		WITH_SCENE(tail_calls_and_slots_are_followed),
		WITH_SCENE(the_unwind_has_to_reach_the_outermost_frame),
		WITH_SCENE(a_preserved_register_tells_where_its_call_went),
		WITH_SCENE(a_call_through_a_pointer_needs_more_evidence),
		WITH_SCENE(an_earlier_stack_proves_such_a_call),
		WITH_SCENE(the_last_call_tells_the_depth_of_a_recursion),
		WITH_SCENE(functions_are_found_without_their_tables),
		WITH_SCENE(a_stack_of_nothing_but_return_addresses_takes_bounded_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

/* Only x86-64 lacks a stack pointer, and the code above is in its assembly language. */
int main(void)
{
	return 0;
}

#endif
