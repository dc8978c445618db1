#include "fake_stack.h"

#include "helpers.h"

#define KERNEL_CS 0x10
#define USER_CS 0x33

uint64_t *word(struct scene *scene, uint64_t gva)
{
	return (uint64_t *)ks_snapshot_bytes(&scene->snapshot, gva, 8).data;
}

void add_piece(struct scene *scene, uint64_t gva, const void *data, size_t size)
{
	scene->snapshot.pieces[scene->snapshot.piece_count++] =
		(struct ks_snapshot_piece){ gva, { data, size } };
}

uint64_t push_registers(struct scene *scene, uint64_t ip, uint64_t sp, uint64_t fp)
{
	const __auto_type at = &scene->kernel->arch->pt_regs;
	uint64_t regs = scene->snapshot.sp -= scene->kernel->layout.regs_bytes;

	*word(scene, regs + at->ip) = ip;
	*word(scene, regs + at->sp) = sp;
	*word(scene, regs + at->registers[scene->kernel->arch->fp_register]) = fp;
	if (scene->kernel->arch == &ks_guest_x86_64)
		*word(scene, regs + at->ip + 8) = ks_is_kernel_gva(ip) ? KERNEL_CS : USER_CS;
	return regs;
}

struct scene *scene_new(struct fake_options options)
{
	/* syscall has returned to: cmp $-4096,%rax; ja; ret. */
	static const uint8_t wrapper[] = { 0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff, 0x77, 0x5b, 0xc3 };
	struct scene *scene = KS_NEW(struct scene);

	fake_guest_init(&scene->guest, options);
	assert_int_equal(ks_guest_kernel_find(scene->guest.options.arch, &scene->guest.ram,
					      scene->guest.hint, &scene->kernel, NULL),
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

void scene_free(struct scene *scene)
{
	ks_solver_fini(&scene->solver);
	ks_guest_code_free(scene->solver.code);
	ks_guest_kernel_free(scene->kernel);
	fake_guest_fini(&scene->guest);
	free(scene);
}

uint64_t call(struct scene *scene, enum fake_function caller, unsigned int which)
{
	struct ks_snapshot *snapshot = &scene->snapshot;
	uint64_t *fp = &snapshot->regs[scene->kernel->arch->fp_register];
	uint64_t return_gva = fake_return(&scene->guest, caller, which);

	*word(scene, snapshot->sp - 8) = return_gva;
	*word(scene, snapshot->sp - 16) = *fp;
	*fp = snapshot->sp - 16;
	snapshot->sp -= FAKE_FRAME_BYTES;
	return return_gva;
}

uint64_t run_in(struct scene *scene, enum fake_function function)
{
	return scene->snapshot.ip = fake_function(&scene->guest, function) + 4;
}

void assert_frames(struct scene *scene, const uint64_t *ips, size_t count)
{
	KS_AUTO(ks_unwinder) unwinder = ks_unwinder_new();
	KS_AUTO(ks_guest_files) files = ks_guest_files_new(scene->kernel, NULL, NULL);
	KS_AUTO(ks_guest_spaces) spaces = ks_guest_spaces_new(scene->kernel, files, 1);
	struct ks_guest_stack stack;

	ks_guest_spaces_begin_round(spaces, 0);
	ks_unwind_kernel(&scene->solver, &scene->snapshot, &stack);
	ks_unwind_user(unwinder, scene->kernel, spaces, &scene->snapshot, &stack);
	assert_int_equal(stack.count, count);
	assert_memory_equal(stack.ips, ips, count * sizeof(*ips));
	assert_int_equal(stack.is_whole, ips[count - 1] == USER_MAIN);
}
