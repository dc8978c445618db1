#include "fake_stack.h"
#include "helpers.h"

#define PAGE_BYTES 4096

/* The first byte of a function's ORC entry is the size of its frame. */
static uint8_t *orc_entry(struct scene *scene, enum fake_function function)
{
	return fake_at(&scene->guest, scene->kernel->at.orc_entries + UINT64_C(6) * function);
}

/* The snapshot has no sp, as on Intel. The wrapper has no frame, as befits its tail call. */
static struct scene *blind_scene(void)
{
	struct scene *scene = scene_new((struct fake_options){ 0 });

	scene->snapshot.has_sp = false;
	*orc_entry(scene, FAKE_WRAPPER) = 8;
	return scene;
}

/* Makes the instruction before a return address a call (0xe8) or a jump (0xe9). */
static void put_branch(struct scene *scene, uint8_t opcode, uint64_t end_gva, uint64_t target_gva)
{
	*fake_at(&scene->guest, end_gva - 5) = opcode;
	ks_store_u32(fake_at(&scene->guest, end_gva - 4), (uint32_t)(target_gva - end_gva), false);
}

/* The one page that the host has paged out. */
static uint64_t cold_gpa;

static void all_but_one_resident(void *context KS_UNUSED, uint64_t hva, size_t count, bool *out)
{
	for (size_t i = 0; i < count; i++)
		out[i] = hva + i * PAGE_BYTES != cold_gpa;
}

static void page_out(struct scene *scene, uint64_t gpa)
{
	cold_gpa = gpa;
	scene->kernel->ram.source.resident = all_but_one_resident;
	ks_vspace_forget(&scene->kernel->space);
}

/* Gives the snapshot an entry stack, with the frame of an interrupt of user space at @user_ip. */
static void add_entry_stack(struct scene *scene, uint64_t user_ip)
{
	uint64_t sp = scene->snapshot.sp;

	scene->snapshot.sp = scene->snapshot.entry_top_gva =
		OTHER_STACK_GVA + sizeof(scene->other_stack);
	push_registers(scene, user_ip, USER_SP, USER_SP + 32);
	scene->snapshot.sp = sp;
}

TEST(the_solver_passes_over_stale_frames_and_follows_tail_calls)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 0), in_read = scene->snapshot.sp;

	/* read > copy > mix has returned, and now read > wrapper has jumped to mix. */
	call(scene, FAKE_READ, 0);
	call(scene, FAKE_COPY, 0);
	scene->snapshot.sp = in_read;

	uint64_t read = call(scene, FAKE_READ, 1), leaf = run_in(scene, FAKE_MIX);

	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, scene->snapshot.sp);
	ASSERT_FRAMES(scene, leaf, read, entry, USER_FRAMES);
}

TEST(the_solver_refuses_to_choose)
{
	KS_AUTO(scene) scene = blind_scene();

	/* Either call through a pointer could have led to the leaf. */
	call(scene, FAKE_ENTRY, 1);
	call(scene, FAKE_DISPATCH, 1);

	uint64_t leaf = run_in(scene, FAKE_MIX);

	ASSERT_FRAMES(scene, leaf);
}

TEST(the_solver_gives_up_where_a_guest_makes_too_much_work)
{
	KS_AUTO(scene) scene = blind_scene();

	call(scene, FAKE_ENTRY, 0);
	call(scene, FAKE_READ, 0);
	run_in(scene, FAKE_COPY);
	scene->solver.read_bytes = SIZE_MAX / 2;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, 0);
	scene->solver.read_bytes = 0;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, scene->snapshot.sp);

	/* Each of these words starts a long chain that leads nowhere. */
	for (uint64_t gva = scene->snapshot.sp - 7000; gva < scene->snapshot.sp - 64; gva += 8)
		*word(scene, gva) = fake_return(&scene->guest, FAKE_DISPATCH, 1);
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, 0);
	assert_int_equal(scene->solver.steps_left, 0);
}

TEST(the_solver_prefers_a_call_that_names_the_leaf)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 1), dispatch = call(scene, FAKE_DISPATCH, 1);
	uint64_t copy = call(scene, FAKE_COPY, 0), leaf = run_in(scene, FAKE_MIX);

	ASSERT_FRAMES(scene, leaf, copy, dispatch, entry, USER_FRAMES);
}

TEST(the_solver_leaves_the_task_s_stack_alone_during_an_interrupt)
{
	KS_AUTO(scene) scene = blind_scene();

	/* The interrupted code had called through a pointer, which fits any leaf. */
	call(scene, FAKE_ENTRY, 1);

	uint64_t leaf = run_in(scene, FAKE_HANDLER);

	scene->snapshot.irq_top_gva = OTHER_STACK_GVA + sizeof(scene->other_stack);
	ASSERT_FRAMES(scene, leaf);
}

TEST(a_return_address_of_the_leaf_s_own_shows_its_frame)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 1), dispatch = call(scene, FAKE_DISPATCH, 1);
	uint64_t leaf = run_in(scene, FAKE_COPY);

	/* One word too low, it is of some other call of the leaf. */
	*word(scene, scene->snapshot.sp - 16) = fake_return(&scene->guest, FAKE_COPY, 0);
	ASSERT_FRAMES(scene, leaf);
	call(scene, FAKE_COPY, 0);
	ASSERT_FRAMES(scene, leaf, dispatch, entry, USER_FRAMES);
}

TEST(a_link_that_an_earlier_stack_has_proven_decides)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 1), dispatch = call(scene, FAKE_DISPATCH, 1);
	uint64_t in_copy = scene->snapshot.sp, copy = call(scene, FAKE_COPY, 0);
	uint64_t mix = run_in(scene, FAKE_MIX);

	ASSERT_FRAMES(scene, mix, copy, dispatch, entry, USER_FRAMES);
	*word(scene, in_copy - 8) = 0;

	uint64_t leaf = run_in(scene, FAKE_COPY);

	ASSERT_FRAMES(scene, leaf, dispatch, entry, USER_FRAMES);
	leaf = run_in(scene, FAKE_HANDLER);
	ASSERT_FRAMES(scene, leaf);
}

TEST(a_call_ranks_above_a_tail_call_of_the_same_function)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t mix = fake_function(&scene->guest, FAKE_MIX);

	put_branch(scene, 0xe8, fake_return(&scene->guest, FAKE_WRAPPER, 1), mix);

	uint64_t entry = call(scene, FAKE_ENTRY, 0), read = call(scene, FAKE_READ, 1);

	scene->snapshot.sp += FAKE_FRAME_BYTES - 8;

	uint64_t wrapper = call(scene, FAKE_WRAPPER, 1), leaf = run_in(scene, FAKE_MIX);

	ASSERT_FRAMES(scene, leaf, wrapper, read, entry, USER_FRAMES);
}

TEST(bytes_within_a_frame_are_no_tail_call)
{
	KS_AUTO(scene) scene = blind_scene();

	/* In read, these would be "jmp *%rax", and the entry's call could then lead anywhere. */
	memcpy(fake_at(&scene->guest, fake_function(&scene->guest, FAKE_READ) + 40), "\xff\xe0", 2);
	call(scene, FAKE_ENTRY, 0);

	uint64_t leaf = run_in(scene, FAKE_HANDLER);

	ASSERT_FRAMES(scene, leaf);
}

TEST(assembly_code_runs_on_into_the_next_label)
{
	for (int returns = 0; returns <= 1; returns++) {
		KS_AUTO(scene) scene = blind_scene();
		/* The fillers are six bytes each. */
		uint64_t first = scene->guest.text_gva + 1024,
			 leaf = scene->snapshot.ip = first + 6;

		put_branch(scene, 0xe8, fake_return(&scene->guest, FAKE_ENTRY, 0), first);
		*fake_at(&scene->guest, first + 5) = returns ? 0xc3 : 0x90;
		*fake_at(&scene->guest, first + 11) = 0xc3;

		uint64_t entry = call(scene, FAKE_ENTRY, 0);

		if (returns)
			ASSERT_FRAMES(scene, leaf);
		else
			ASSERT_FRAMES(scene, leaf, entry, USER_FRAMES);
	}
}

TEST(an_interrupt_of_the_kernel_ranks_above_the_entry_from_user_space)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 0), stopped = run_in(scene, FAKE_READ);
	uint64_t regs = push_registers(scene, stopped, scene->snapshot.sp, 0);
	uint64_t leaf = run_in(scene, FAKE_INTERRUPT);

	ASSERT_FRAMES(scene, leaf, stopped, entry, USER_FRAMES);
	/* Without the kernel's code segment, those words only look like saved registers. */
	*word(scene, regs + ks_guest_x86_64.pt_regs.ip + 8) = 0;
	ASSERT_FRAMES(scene, leaf, USER_FRAMES);
}

TEST(a_stack_may_end_on_the_entry_stack)
{
	KS_AUTO(scene) scene = blind_scene();

	add_entry_stack(scene, USER_MAIN);
	scene->snapshot.sp = scene->snapshot.entry_top_gva - scene->kernel->layout.regs_bytes;

	uint64_t entry = call(scene, FAKE_ENTRY, 0), leaf = run_in(scene, FAKE_READ);

	ASSERT_FRAMES(scene, leaf, entry, USER_MAIN, USER_MAIN);
}

TEST(entry_frames_that_disagree_leave_out_user_space)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t leaf = run_in(scene, FAKE_INTERRUPT);
	struct ks_guest_stack stack;

	add_entry_stack(scene, USER_IP);
	ASSERT_FRAMES(scene, leaf, USER_FRAMES);
	add_entry_stack(scene, USER_MAIN);
	ks_unwind_kernel(&scene->solver, &scene->snapshot, &stack);
	assert_true(stack.is_whole);
	assert_int_equal(stack.count, 1);
}

/* Both tasks have called read. Only the next one's has gone on into what plays __switch_to. */
static void switch_to_other_stack(struct scene *scene)
{
	call(scene, FAKE_ENTRY, 0);
	call(scene, FAKE_READ, 0);
	scene->snapshot.sp = OTHER_STACK_GVA + sizeof(scene->other_stack);
	scene->snapshot.next_stack_gva = scene->snapshot.sp - FAKE_STACK_BYTES;
	push_registers(scene, USER_IP, USER_SP, 0);
	call(scene, FAKE_ENTRY, 0);
	call(scene, FAKE_READ, 0);
}

TEST(switch_to_runs_on_the_next_task_s_stack_until_that_is_current)
{
	KS_AUTO(scene) scene = blind_scene();

	scene->kernel->at.switch_tasks = fake_function(&scene->guest, FAKE_COPY);
	switch_to_other_stack(scene);
	run_in(scene, FAKE_COPY);
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, scene->snapshot.sp);
	scene->snapshot.next_stack_gva = 0;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp,
			 scene->user_regs - UINT64_C(2) * FAKE_FRAME_BYTES);
}

TEST(switch_to_asm_changes_stacks_at_one_instruction)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t start = scene->kernel->at.switch_stacks = fake_function(&scene->guest, FAKE_COPY);

	memcpy(fake_at(&scene->guest, start + 32), "\x48\x8b\xa6", 3);
	switch_to_other_stack(scene);
	scene->snapshot.ip = start + 32;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp,
			 scene->user_regs - UINT64_C(2) * FAKE_FRAME_BYTES);
	scene->snapshot.ip = start + 39;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot).sp, scene->snapshot.sp);
}

TEST(the_stack_s_unused_pages_and_the_root_table_may_be_paged_out)
{
	KS_AUTO(scene) scene = blind_scene();
	struct ks_snapshot_piece *piece = scene->snapshot.pieces;
	uint64_t entry = call(scene, FAKE_ENTRY, 1), dispatch = call(scene, FAKE_DISPATCH, 1);
	uint64_t copy = call(scene, FAKE_COPY, 0), leaf = run_in(scene, FAKE_MIX);
	size_t cold_bytes = FAKE_STACK_BYTES - PAGE_BYTES;

	*piece = (struct ks_snapshot_piece){ piece->gva + cold_bytes,
					     { piece->bytes.data + cold_bytes, PAGE_BYTES } };
	page_out(scene, scene->kernel->space.root_gpa);
	ASSERT_FRAMES(scene, leaf, copy, dispatch, entry, USER_FRAMES);
}

TEST(code_that_is_paged_out_refutes_nothing_and_is_read_once_it_is_back)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 0), leaf = run_in(scene, FAKE_READ);

	page_out(scene, FAKE_TEXT_GPA);
	ASSERT_FRAMES(scene, leaf, entry, USER_FRAMES);

	/* While both calls are unread, either could have led to the leaf. */
	uint64_t read = call(scene, FAKE_READ, 0);

	leaf = run_in(scene, FAKE_COPY);
	ASSERT_FRAMES(scene, leaf);
	page_out(scene, 0);
	for (int samples = 0; samples < 10000; samples++)
		ks_solve_sp(&scene->solver, &scene->snapshot);
	ASSERT_FRAMES(scene, leaf, read, entry, USER_FRAMES);
}

TEST(a_frame_of_a_module_without_tables_is_not_skipped)
{
	KS_AUTO(scene) scene = blind_scene();
	uint64_t entry = call(scene, FAKE_ENTRY, 1), leaf = run_in(scene, FAKE_MIX);
	uint64_t in_module = scene->guest.module_text_gva + 16;

	/* The entry has called the module through a pointer, and the module calls the leaf. */
	put_branch(scene, 0xe8, in_module, fake_function(&scene->guest, FAKE_MIX));
	ASSERT_FRAMES(scene, leaf, entry, USER_FRAMES);
	*word(scene, scene->snapshot.sp - 8) = in_module;

	/* A trap at its start keeps the module's code from showing its frame. */
	uint8_t *start = fake_at(&scene->guest, scene->guest.module_text_gva);

	*start = 0xcc;
	ASSERT_FRAMES(scene, leaf);
	/* This is "sub $SIZE, %rsp", and no-ops up to the call. */
	memset(start, 0x90, 11);
	memcpy(start, (uint8_t[]){ 0x48, 0x83, 0xec, FAKE_FRAME_BYTES - 8 }, 4);
	ks_frame_shapes_fini(&scene->solver.shapes);
	ASSERT_FRAMES(scene, leaf, in_module, entry, USER_FRAMES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_solver_passes_over_stale_frames_and_follows_tail_calls),
		cmocka_unit_test(the_solver_refuses_to_choose),
		cmocka_unit_test(the_solver_gives_up_where_a_guest_makes_too_much_work),
		cmocka_unit_test(the_solver_prefers_a_call_that_names_the_leaf),
		cmocka_unit_test(the_solver_leaves_the_task_s_stack_alone_during_an_interrupt),
		cmocka_unit_test(a_return_address_of_the_leaf_s_own_shows_its_frame),
		cmocka_unit_test(a_link_that_an_earlier_stack_has_proven_decides),
		cmocka_unit_test(a_call_ranks_above_a_tail_call_of_the_same_function),
		cmocka_unit_test(bytes_within_a_frame_are_no_tail_call),
		cmocka_unit_test(assembly_code_runs_on_into_the_next_label),
		cmocka_unit_test(an_interrupt_of_the_kernel_ranks_above_the_entry_from_user_space),
		cmocka_unit_test(a_stack_may_end_on_the_entry_stack),
		cmocka_unit_test(entry_frames_that_disagree_leave_out_user_space),
		cmocka_unit_test(switch_to_runs_on_the_next_task_s_stack_until_that_is_current),
		cmocka_unit_test(switch_to_asm_changes_stacks_at_one_instruction),
		cmocka_unit_test(the_stack_s_unused_pages_and_the_root_table_may_be_paged_out),
		cmocka_unit_test(
			code_that_is_paged_out_refutes_nothing_and_is_read_once_it_is_back),
		cmocka_unit_test(a_frame_of_a_module_without_tables_is_not_skipped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
