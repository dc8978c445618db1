/* An x86-64 kernel with frame pointers, sampled where a function has no frame of its own. */
#include "fake_stack.h"
#include "helpers.h"

/* Where things are in each function. Its two calls end at 16 and 32. */
enum { AT_PUSH = 0, AT_MOVE = 1, AT_BODY = 8, AT_POP = 36, AT_RETURN = 37 };

static void put_frame_code(struct scene *scene, enum fake_function function)
{
	/* push %rbp; mov %rsp,%rbp; sub $8,%rsp. And add $8,%rsp; pop %rbp; ret. */
	static const uint8_t prologue[] = { 0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 8 };
	static const uint8_t epilogue[] = { 0x48, 0x83, 0xc4, 8, 0x5d, 0xc3 };
	uint8_t *code = fake_at(&scene->guest, fake_function(&scene->guest, function));

	memcpy(code, prologue, sizeof(prologue));
	memset(code + AT_BODY, 0x90, 3);
	memset(code + 16, 0x90, code[27] ? 11 : 16);
	memcpy(code + 32, epilogue, sizeof(epilogue));
}

static struct scene *new_scene(void)
{
	struct scene *scene = scene_new((struct fake_options){ .orc = FAKE_NO_ORC });

	put_frame_code(scene, FAKE_READ);
	put_frame_code(scene, FAKE_COPY);
	return scene;
}

/* The function that was called last is at @offset, with so many bytes below its return address. */
static uint64_t stop_at(struct scene *scene, enum fake_function function, int offset,
			uint64_t depth)
{
	struct ks_snapshot *snapshot = &scene->snapshot;

	snapshot->sp = snapshot->regs[KS_X86_BP] + 8 - depth;
	if (offset != AT_BODY && offset != AT_POP)
		snapshot->regs[KS_X86_BP] = *word(scene, snapshot->regs[KS_X86_BP]);
	return snapshot->ip = fake_function(&scene->guest, function) + (uint64_t)offset;
}

static const struct {
	int offset;
	uint64_t depth;
} stops[] = { { AT_PUSH, 0 }, { AT_MOVE, 8 }, { AT_BODY, 16 }, { AT_POP, 8 }, { AT_RETURN, 0 } };

TEST(no_caller_is_skipped_in_a_prologue_or_an_epilogue_with_or_without_sp)
{
	for (size_t i = 0; i < 2 * KS_ARRAY_LEN(stops); i++) {
		KS_AUTO(scene) scene = new_scene();
		uint64_t entry = call(scene, FAKE_ENTRY, 0), read = call(scene, FAKE_READ, 0);
		uint64_t leaf = stop_at(scene, FAKE_COPY, stops[i / 2].offset, stops[i / 2].depth);

		/* An earlier call from the same function has left a return address deeper down. */
		*word(scene, scene->snapshot.sp - 64) = fake_return(&scene->guest, FAKE_READ, 0);
		scene->snapshot.has_sp = i % 2;
		ASSERT_FRAMES(scene, leaf, read, entry, USER_FRAMES);
	}
}

TEST(nor_in_a_function_that_an_interrupt_has_stopped)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(stops); i++) {
		KS_AUTO(scene) scene = new_scene();
		struct ks_snapshot *snapshot = &scene->snapshot;
		uint64_t entry = call(scene, FAKE_ENTRY, 0), read = call(scene, FAKE_READ, 0);
		uint64_t stopped = stop_at(scene, FAKE_COPY, stops[i].offset, stops[i].depth);

		snapshot->regs[KS_X86_BP] =
			push_registers(scene, stopped, snapshot->sp, snapshot->regs[KS_X86_BP]) + 1;

		uint64_t interrupt = call(scene, FAKE_INTERRUPT, 0);

		put_frame_code(scene, FAKE_SWITCH_STACK);

		uint64_t leaf = stop_at(scene, FAKE_SWITCH_STACK, stops[i].offset, stops[i].depth);

		ASSERT_FRAMES(scene, leaf, interrupt, stopped, read, entry, USER_FRAMES);
	}
}

TEST(a_stack_that_would_skip_a_function_is_cut)
{
	KS_AUTO(scene) scene = new_scene();

	call(scene, FAKE_ENTRY, 0);
	call(scene, FAKE_READ, 0);
	call(scene, FAKE_COPY, 0);

	/* Nothing calls this one, and it has no frame, so the chain is that of another. */
	uint64_t leaf = stop_at(scene, FAKE_HANDLER, AT_PUSH, 0);

	ASSERT_FRAMES(scene, leaf);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			no_caller_is_skipped_in_a_prologue_or_an_epilogue_with_or_without_sp),
		cmocka_unit_test(nor_in_a_function_that_an_interrupt_has_stopped),
		cmocka_unit_test(a_stack_that_would_skip_a_function_is_cut),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
