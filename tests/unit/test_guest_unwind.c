#include "fake_stack.h"
#include "helpers.h"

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

TEST(arm64_takes_a_leaf_s_caller_from_its_link_register)
{
	KS_AUTO(scene) scene = scene_new((struct fake_options){ .arch = &ks_guest_arm64 });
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
		cmocka_unit_test(arm64_takes_a_leaf_s_caller_from_its_link_register),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
