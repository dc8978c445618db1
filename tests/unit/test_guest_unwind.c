#include "fake_guest.h"
#include "guest/frames.h"
#include "guest/unwind.h"
#include "helpers.h"

#define USER_IP (FAKE_USER_GVA + 0x1100)
#define USER_CALLER (FAKE_USER_GVA + 0x1200)
#define USER_MAIN (FAKE_USER_GVA + 0x1300)
#define USER_SP UINT64_C(0x7ffc0000)
#define OTHER_STACK_GVA UINT64_C(0xffffc90000004000)

/* A task that has entered the kernel. Frames are then pushed onto its stack. */
struct scene {
	struct fake_guest guest;
	struct ks_guest_kernel *kernel;
	struct ks_solver solver;
	struct ks_snapshot snapshot;
	uint64_t stack[FAKE_STACK_BYTES / 8], other_stack[64], user_stack[8];
	uint64_t user_regs;
};

static uint64_t *word(struct scene *scene, uint64_t gva)
{
	return (uint64_t *)ks_snapshot_bytes(&scene->snapshot, gva, 8).data;
}

static void add_piece(struct scene *scene, uint64_t gva, const void *data, size_t size)
{
	scene->snapshot.pieces[scene->snapshot.piece_count++] =
		(struct ks_snapshot_piece){ gva, { data, size } };
}

/* Returns where they lie. */
static uint64_t push_registers(struct scene *scene, uint64_t ip, uint64_t sp, uint64_t fp)
{
	const struct ks_saved_registers *at = &ks_saved_registers[scene->kernel->arch];
	uint64_t regs = scene->snapshot.sp -= scene->kernel->layout.regs_bytes;

	*word(scene, regs + at->ip) = ip;
	*word(scene, regs + at->sp) = sp;
	*word(scene, regs + at->fp) = fp;
	return regs;
}

static struct scene *scene_new(struct fake_options options)
{
	/* syscall has returned to: cmp $-4096,%rax; ja; ret. */
	static const uint8_t wrapper[] = { 0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff, 0x77, 0x5b, 0xc3 };
	struct scene *scene = KS_NEW(struct scene);

	fake_guest_init(&scene->guest, options);
	assert_int_equal(ks_guest_kernel_find(options.arch, &scene->guest.ram, scene->guest.hint,
					      &scene->kernel, NULL),
			 0);
	scene->solver.code = ks_guest_code_new(scene->kernel);
	scene->snapshot.task = scene->guest.task;
	scene->snapshot.sp = scene->guest.task.stack_gva + FAKE_STACK_BYTES;
	scene->snapshot.has_sp = true;
	add_piece(scene, scene->guest.task.stack_gva, scene->stack, sizeof(scene->stack));
	add_piece(scene, OTHER_STACK_GVA, scene->other_stack, sizeof(scene->other_stack));
	add_piece(scene, USER_SP, scene->user_stack, sizeof(scene->user_stack));
	add_piece(scene, USER_IP, wrapper, sizeof(wrapper));
	scene->user_stack[0] = USER_CALLER;
	scene->user_stack[5] = USER_MAIN;
	scene->user_regs = push_registers(scene, USER_IP, USER_SP, USER_SP + 32);
	return scene;
}

static void scene_free(struct scene *scene)
{
	ks_solver_fini(&scene->solver);
	ks_guest_code_free(scene->solver.code);
	ks_guest_kernel_free(scene->kernel);
	fake_guest_fini(&scene->guest);
	free(scene);
}
KS_DEFINE_AUTO(scene)

/* Pushes the frame that a call makes, with a frame pointer. Returns its return address. */
static uint64_t call(struct scene *scene, enum fake_function caller, unsigned int which)
{
	struct ks_snapshot *snapshot = &scene->snapshot;
	uint64_t *fp =
		&snapshot->regs[scene->kernel->arch == KS_GUEST_X86_64 ? KS_X86_BP : KS_ARM64_FP];
	uint64_t return_gva = fake_return(&scene->guest, caller, which);

	*word(scene, snapshot->sp - 8) = return_gva;
	*word(scene, snapshot->sp - 16) = *fp;
	*fp = snapshot->sp - 16;
	snapshot->sp -= FAKE_FRAME_BYTES;
	return return_gva;
}

static uint64_t run_in(struct scene *scene, enum fake_function function)
{
	return scene->snapshot.ip = fake_function(&scene->guest, function) + 4;
}

static void assert_frames(struct scene *scene, const uint64_t *ips, size_t count)
{
	struct ks_guest_stack stack;

	ks_guest_unwind(&scene->solver, &scene->snapshot, &stack);
	assert_int_equal(stack.count, count);
	assert_memory_equal(stack.ips, ips, count * sizeof(*ips));
	assert_int_equal(stack.is_whole, ips[count - 1] == USER_MAIN);
}

#define ASSERT_FRAMES(scene, ...)                                                                  \
	assert_frames(scene, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }) / 8)
#define USER_FRAMES USER_IP, USER_CALLER, USER_MAIN

TEST(every_orc_format_and_frame_pointers_reach_user_space)
{
	for (enum fake_orc orc = 0; orc <= FAKE_NO_ORC; orc++) {
		KS_AUTO(scene) scene = scene_new((struct fake_options){ .orc = orc });
		uint64_t entry = call(scene, FAKE_ENTRY, 0), read = call(scene, FAKE_READ, 0);
		uint64_t leaf = run_in(scene, FAKE_COPY);

		/* What an earlier call left behind. */
		*word(scene, scene->snapshot.sp) = fake_return(&scene->guest, FAKE_COPY, 0);
		ASSERT_FRAMES(scene, leaf, read, entry, USER_FRAMES);
	}
}

TEST(orc_goes_from_an_interrupt_stack_to_the_interrupted_code)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });
	uint64_t entry = call(scene, FAKE_ENTRY, 0),
		 stopped = fake_function(&scene->guest, FAKE_READ);

	push_registers(scene, stopped, scene->snapshot.sp, 0);

	uint64_t interrupt = call(scene, FAKE_INTERRUPT, 0);

	scene->other_stack[63] = scene->snapshot.sp;
	scene->snapshot.sp = OTHER_STACK_GVA + sizeof(uint64_t) * 63;

	uint64_t switched = call(scene, FAKE_SWITCH_STACK, 0), leaf = run_in(scene, FAKE_HANDLER);

	ASSERT_FRAMES(scene, leaf, switched, interrupt, stopped, entry, USER_FRAMES);
}

TEST(a_wrong_return_address_ends_the_stack)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });

	call(scene, FAKE_ENTRY, 0);

	uint64_t read = call(scene, FAKE_READ, 0), leaf = run_in(scene, FAKE_COPY);

	*word(scene, scene->user_regs - 8) = scene->guest.task.gva;
	ASSERT_FRAMES(scene, leaf, read);
}

TEST(the_solver_passes_over_stale_frames_and_follows_tail_calls)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });
	uint64_t entry = call(scene, FAKE_ENTRY, 0), in_read = scene->snapshot.sp;

	/* read > copy > mix has returned, and now read > wrapper has jumped to mix. */
	call(scene, FAKE_READ, 0);
	call(scene, FAKE_COPY, 0);
	scene->snapshot.sp = in_read;

	uint64_t read = call(scene, FAKE_READ, 1), leaf = run_in(scene, FAKE_MIX);

	scene->snapshot.has_sp = false;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot), scene->snapshot.sp);
	ASSERT_FRAMES(scene, leaf, read, entry, USER_FRAMES);
}

TEST(the_solver_refuses_to_choose)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });

	/* Either call through a pointer could have led to the leaf. */
	call(scene, FAKE_ENTRY, 1);
	call(scene, FAKE_DISPATCH, 1);

	uint64_t leaf = run_in(scene, FAKE_MIX);

	scene->snapshot.has_sp = false;
	ASSERT_FRAMES(scene, leaf);
}

TEST(the_solver_gives_up_where_a_guest_makes_too_much_work)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });

	call(scene, FAKE_ENTRY, 0);
	call(scene, FAKE_READ, 0);
	run_in(scene, FAKE_COPY);
	scene->solver.read_bytes = SIZE_MAX / 2;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot), 0);
	scene->solver.read_bytes = 0;
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot), scene->snapshot.sp);

	/* Each of these words starts a long chain that leads nowhere. */
	for (uint64_t gva = scene->snapshot.sp - 7000; gva < scene->snapshot.sp - 64; gva += 8)
		*word(scene, gva) = fake_return(&scene->guest, FAKE_DISPATCH, 1);
	assert_int_equal(ks_solve_sp(&scene->solver, &scene->snapshot), 0);
	assert_int_equal(scene->solver.steps_left, 0);
}

TEST(the_solver_prefers_a_call_that_names_the_leaf)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });
	uint64_t entry = call(scene, FAKE_ENTRY, 1), dispatch = call(scene, FAKE_DISPATCH, 1);
	uint64_t copy = call(scene, FAKE_COPY, 0), leaf = run_in(scene, FAKE_MIX);

	scene->snapshot.has_sp = false;
	ASSERT_FRAMES(scene, leaf, copy, dispatch, entry, USER_FRAMES);
}

TEST(the_solver_leaves_the_task_s_stack_alone_during_an_interrupt)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ 0 });

	/* The interrupted code had called through a pointer, which fits any leaf. */
	call(scene, FAKE_ENTRY, 1);

	uint64_t leaf = run_in(scene, FAKE_HANDLER);

	scene->snapshot.has_sp = false;
	scene->snapshot.irq_top_gva = OTHER_STACK_GVA + sizeof(scene->other_stack);
	ASSERT_FRAMES(scene, leaf);
}

TEST(arm64_takes_a_leaf_s_caller_from_its_link_register)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ .arch = KS_GUEST_ARM64 });
	uint64_t *regs = scene->snapshot.regs, signature = UINT64_C(0x3a) << 48;

	regs[KS_ARM64_FP] = scene->user_regs + FAKE_ARM64_REGS_FRAME;

	uint64_t entry = call(scene, FAKE_ENTRY, 0), read = call(scene, FAKE_READ, 0);
	uint64_t copy = fake_return(&scene->guest, FAKE_COPY, 0), leaf = run_in(scene, FAKE_MIX);

	*word(scene, regs[KS_ARM64_FP] + 8) ^= signature;
	regs[KS_ARM64_LR] = copy;
	ASSERT_FRAMES(scene, leaf, copy, read, entry, USER_IP, USER_MAIN);
	/* Once that call has returned, the register is stale. */
	leaf = run_in(scene, FAKE_COPY);
	ASSERT_FRAMES(scene, leaf, read, entry, USER_IP, USER_MAIN);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_orc_format_and_frame_pointers_reach_user_space),
		cmocka_unit_test(orc_goes_from_an_interrupt_stack_to_the_interrupted_code),
		cmocka_unit_test(a_wrong_return_address_ends_the_stack),
		cmocka_unit_test(the_solver_passes_over_stale_frames_and_follows_tail_calls),
		cmocka_unit_test(the_solver_refuses_to_choose),
		cmocka_unit_test(the_solver_gives_up_where_a_guest_makes_too_much_work),
		cmocka_unit_test(the_solver_prefers_a_call_that_names_the_leaf),
		cmocka_unit_test(the_solver_leaves_the_task_s_stack_alone_during_an_interrupt),
		cmocka_unit_test(arm64_takes_a_leaf_s_caller_from_its_link_register),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
