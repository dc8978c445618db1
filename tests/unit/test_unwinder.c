/* test_unwinder.c - unwinds made-up stacks through small programs, which are never run. */
#include "helpers.h"

#include "base/file.h"
#include "fake_file.h"
#include "program/cfi.h"
#include "program/unwinder.h"

#define BASE 0x550000000000
#define JIT 0x660000000000
#define UNKNOWN_FILE 0x770000000000
#define SP 0x7ffd00001000
#define WORD(index) (SP + 8 * (uint64_t)(index))

enum { X86_BX = 3, X86_BP = 6, ARM64_FP = 29, ARM64_LR = 30 };

/* clang-format off */
static const char x86_source[] =
	"root: .cfi_startproc; .cfi_undefined rip; call plain; in_root: hlt; .cfi_endproc\n"
	"plain: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
	"  call leaf; in_plain: jz late; .cfi_remember_state; pop %rbx; .cfi_def_cfa_offset 8\n"
	"  popped: ret; .cfi_restore_state; late: call leaf; .cfi_endproc\n"
	"leaf: .cfi_startproc; nop; in_leaf: ret; .cfi_endproc\n"
	"by_rbx: .cfi_startproc; .cfi_def_cfa rbx, 8; call plain; in_by_rbx: ret; .cfi_endproc\n"
	/* The CFA is saved at the top of the stack, and is later found by its old offset again. */
	"aligned: .cfi_startproc; .cfi_def_cfa_offset 24; .cfi_escape 15, 3, 0x77, 0, 6\n"
	"  in_aligned: nop; .cfi_def_cfa_register rsp; unaligned: hlt; .cfi_endproc\n"
	"framed: push %rbp; pushed: mov %rsp, %rbp; call leaf; in_framed: leave; ret\n"
	".fill 8, 1, 0xcc; no_call: hlt; .fill 8, 1, 0xcc\n"
	"restorer: mov $15, %rax; syscall; .fill 8, 1, 0xcc\n"
	"context: .cfi_startproc; mov %rbx, %rsp; mov (%rsp), %rdi; hlt; .cfi_endproc\n"
	"calls_out: call imported@plt; .fill 32, 1, 0xcc\n";

static const char arm64_source[] =
	"root: .cfi_startproc; .cfi_undefined x30; bl plain; in_root: nop; .cfi_endproc\n"
	"plain: .cfi_startproc; stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32\n"
	"  .cfi_offset x29, -32; .cfi_offset x30, -24; mov x29, sp; bl leaf; in_plain: nop\n"
	"  .cfi_endproc\n"
	"leaf: .cfi_startproc; nop; in_leaf: ret; .cfi_endproc\n"
	"nop; restorer: mov x8, 139; svc 0\n"
	"nop; context: mov x0, x19; cbnz x0, leaf\n"
	"calls_out: bl imported; .fill 8, 4, 0\n";
/* clang-format on */

struct scene {
	struct fake_file *file;
	struct ks_buf symbols; /* as nm prints them */
	struct ks_registers registers;
	uint64_t stack[128];
};

static struct scene x86, arm64;

static struct scene *begin(struct scene *scene)
{
	const char *target = scene == &x86 ? "x86_64" : "aarch64";

	if (!scene->file) {
		if (!run_shell("command -v %s-linux-gnu-as >/dev/null", target))
			skip();
		write_text("p.s", scene == &x86 ? x86_source : arm64_source);
		assert_true(run_shell("t=%s-linux-gnu; $t-as p.s -o p.o && $t-ld -shared "
				      "--eh-frame-hdr --section-start=.eh_frame=0x80000 p.o -o p "
				      "&& $t-nm --synthetic p >names",
				      target));
		scene->file = fake_file_open("p");
		assert_int_equal(ks_read_file("names", 1 << 16, &scene->symbols, NULL), 0);
	}
	fake_file_punch(scene->file, 1, 0);
	fake_file_retry(scene->file);
	memset(scene->stack, 0, sizeof(scene->stack));
	scene->registers = (struct ks_registers){ .known = UINT64_MAX, .is_interrupted = true };
	scene->registers.values[scene->file->image->abi->sp] = SP;
	return scene;
}

static uint64_t at(struct scene *scene, const char *label)
{
	KS_AUTO_FREE char *wanted = ks_format(" %s\n", label);
	const char *name = strstr(ks_buf_text(&scene->symbols), wanted);

	assert_non_null(name);
	return BASE + strtoull(name - strlen("0123456789abcdef t"), NULL, 16);
}

static struct ks_span bytes_at(void *context, uint64_t address, size_t size)
{
	const struct scene *scene = context;
	uint64_t from = address - SP;

	if (from > sizeof(scene->stack) - size)
		return (struct ks_span){ 0 };
	return (struct ks_span){ (const uint8_t *)scene->stack + from,
				 sizeof(scene->stack) - from };
}

static bool find_code(void *context, uint64_t address, struct ks_code_place *out)
{
	struct ks_image *image = ((const struct scene *)context)->file->image;
	uint64_t offset = ks_image_offset_of(image, address - BASE);

	*out = (struct ks_code_place){ offset == KS_NOT_IN_IMAGE ? NULL : image, offset,
				       address == JIT };
	return out->image || address == JIT || address == UNKNOWN_FILE;
}

/* @ips begin with the interrupted one, and end with 0. */
static void expect(struct scene *scene, bool should_be_whole, const uint64_t *ips)
{
	const struct ks_abi *abi = scene->file->image->abi;
	const struct ks_process_view process = { abi, UINT64_MAX >> 16, bytes_at, find_code,
						 scene };
	KS_AUTO(ks_unwinder) unwinder = ks_unwinder_new();
	struct ks_user_frame frames[16];

	scene->registers.values[abi->ip] = ips[0];
	/* The second pass takes its rules from the cache. */
	for (int pass = 0; pass < 2; pass++) {
		bool is_whole;
		size_t count = ks_unwind(unwinder, &process, scene->registers, frames,
					 KS_ARRAY_LEN(frames), &is_whole);
		size_t i = 0;

		for (; ips[i] && i < count; i++)
			assert_int_equal(frames[i].ip, ips[i]);
		assert_int_equal(i, count);
		assert_int_equal(ips[i], 0);
		assert_int_equal(is_whole, should_be_whole);
	}
}

#define AT(label) at(scene, #label)
#define STACK(...)                                                                                 \
	memcpy(scene->stack, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))
#define EXPECT_WHOLE(...) expect(scene, true, (uint64_t[]){ __VA_ARGS__, 0 })
#define EXPECT_CUT(...) expect(scene, false, (uint64_t[]){ __VA_ARGS__, 0 })

TEST(a_remembered_row_comes_back_after_an_early_return)
{
	struct scene *scene = begin(&x86);

	STACK(AT(in_root), AT(in_plain));
	EXPECT_WHOLE(AT(popped), AT(in_root));
	STACK(AT(in_plain), AT(in_root));
	EXPECT_WHOLE(AT(late), AT(in_root));
}

TEST(a_call_that_ends_its_function_stays_in_that_function)
{
	struct scene *scene = begin(&x86);

	STACK(AT(leaf), 0, AT(in_root));
	EXPECT_WHOLE(AT(in_leaf), AT(leaf) - 1, AT(in_root));
}

TEST(a_saved_register_is_restored_and_a_popped_one_keeps_its_value)
{
	struct scene *scene = begin(&x86);

	STACK(AT(in_plain), WORD(5), AT(in_by_rbx), 0, 0, AT(in_root));
	EXPECT_WHOLE(AT(in_leaf), AT(in_plain), AT(in_by_rbx), AT(in_root));
	STACK(AT(in_by_rbx));
	scene->registers.values[X86_BX] = WORD(5);
	EXPECT_WHOLE(AT(popped), AT(in_by_rbx), AT(in_root));
}

TEST(the_offset_of_the_cfa_outlasts_an_expression)
{
	struct scene *scene = begin(&x86);

	STACK(WORD(3), 0, AT(in_root));
	EXPECT_WHOLE(AT(in_aligned), AT(in_root));
	EXPECT_WHOLE(AT(unaligned), AT(in_root));
}

TEST(each_instruction_of_a_plt_entry_leads_to_its_caller)
{
	struct scene *scene = begin(&x86);
	uint64_t entry = at(scene, "imported@plt");

	STACK(AT(in_root), 0);
	EXPECT_WHOLE(entry, AT(in_root));
	EXPECT_WHOLE(entry + 6, AT(in_root));
	STACK(0, AT(in_root));
	EXPECT_WHOLE(entry + 11, AT(in_root));

	scene = begin(&arm64);
	scene->registers.values[ARM64_LR] = AT(in_root);
	for (uint64_t offset = 0; offset < 16; offset += 4)
		EXPECT_WHOLE(at(scene, "imported@plt") + offset, AT(in_root));
}

/* The interrupted address is a function's first, so taking it for a return address goes wrong. */
TEST(a_signal_frame_of_x86_64_leads_to_the_interrupted_code)
{
	struct scene *scene = begin(&x86);
	/* The kernel's ucontext follows the return address: five words, r8 to r15, rdi, rsi... */
	enum { BX = 1 + 5 + 8 + 3, RSP = BX + 4, RIP };

	STACK(AT(restorer), [BX] = WORD(50), [RSP] = WORD(40), [RIP] = AT(leaf),
	      [40] = AT(in_by_rbx), [50] = AT(in_root));
	EXPECT_WHOLE(AT(in_leaf), AT(restorer), AT(leaf), AT(in_by_rbx), AT(in_root));
}

TEST(a_signal_frame_of_arm64_restores_the_link_register)
{
	struct scene *scene = begin(&arm64);
	/* After siginfo and the head of ucontext come the faulting address, and x0 to x30. */
	enum { LR = (128 + 176) / 8 + 1 + 30, SAVED_SP, PC };

	scene->registers.values[ARM64_LR] = AT(restorer);
	STACK([LR] = AT(in_plain), [SAVED_SP] = WORD(100), [PC] = AT(leaf),
	      [101] = AT(in_root) | UINT64_C(0x2b) << 48);
	EXPECT_WHOLE(AT(in_leaf), AT(restorer), AT(leaf), AT(in_plain), AT(in_root));
}

TEST(a_coroutine_is_whole_at_its_base)
{
	struct scene *scene = begin(&x86);

	STACK(AT(context), AT(in_root));
	EXPECT_WHOLE(AT(in_leaf), AT(context));
	scene = begin(&arm64);
	scene->registers.values[ARM64_LR] = AT(context);
	EXPECT_WHOLE(AT(in_leaf), AT(context));
}

TEST(code_with_no_tables_is_left_by_its_frame_pointer)
{
	struct scene *scene = begin(&x86);

	STACK(WORD(20), AT(in_root));
	EXPECT_WHOLE(AT(pushed), AT(in_root));
	STACK(0, 0, WORD(6), AT(in_framed), 0, 0, WORD(20), AT(in_root));
	scene->registers.values[X86_BP] = WORD(2);
	EXPECT_WHOLE(JIT, AT(in_framed), AT(in_root));

	/* On arm64 that step loses sp, which the next function's own frame pointer gives back. */
	scene = begin(&arm64);
	STACK(0, 0, WORD(8), AT(in_plain), [9] = AT(in_root));
	scene->registers.values[ARM64_FP] = WORD(2);
	EXPECT_WHOLE(JIT, AT(in_plain), AT(in_root));
}

TEST(no_frame_is_guessed)
{
	struct scene *scene = begin(&x86);

	/* The word where a return address should be is none, though later ones look right. */
	STACK(12345, AT(in_root), AT(in_root));
	EXPECT_CUT(AT(in_leaf));
	/* The frame pointer leads to an address that follows no call. */
	STACK(AT(in_root), AT(in_root), WORD(20), AT(no_call));
	scene->registers.values[X86_BP] = WORD(2);
	EXPECT_CUT(JIT);
	/* In a file that is not known, the frame pointer may be any caller's. */
	STACK(0, 0, WORD(20), AT(in_root));
	EXPECT_WHOLE(JIT, AT(in_root));
	EXPECT_CUT(UNKNOWN_FILE);
	/* A caller's frame cannot lie below its callee's. */
	STACK(AT(in_root), AT(in_by_rbx));
	scene->registers.values[X86_BX] = WORD(0);
	scene->registers.values[scene->file->image->abi->sp] = WORD(1);
	EXPECT_CUT(AT(in_leaf), AT(in_by_rbx));
	/* The frame lies beyond the copy. */
	scene->registers.values[X86_BX] = WORD(KS_ARRAY_LEN(scene->stack));
	EXPECT_CUT(AT(in_leaf), AT(in_by_rbx));
}

static bool rule_at(struct ks_image *image, uint64_t offset, struct ks_unwind_rule *out)
{
	struct ks_fde fde;

	return ks_fde_find(image, offset, &fde) && ks_cfi_rule(image, &fde, offset, out);
}

/* A static program has no .eh_frame_hdr, so its index has to grow as holes are filled. */
static void check_holes(const char *flags)
{
	write_text("m.c", "#include <stdio.h>\nint main(int n, char **v) { printf(*v, n); }");
	assert_true(run_shell("gcc -w -O2 %s m.c -o m", flags));

	KS_AUTO(fake_file) whole = fake_file_open("m");
	KS_AUTO(fake_file) holed = fake_file_open("m");
	struct ks_unwind_rule truth = { 0 }, rule;
	size_t known = 0, found[3] = { 0 };

	for (unsigned int pass = 0; pass < 3; pass++) {
		fake_file_punch(holed, 7, 60 - 30 * pass);
		fake_file_retry(holed);
		for (uint64_t offset = 0; offset < whole->bytes.len; offset += 61) {
			bool is_known = rule_at(whole->image, offset, &truth);

			known += is_known && !pass;
			if (!rule_at(holed->image, offset, &rule))
				continue;
			found[pass]++;
			assert_true(is_known && rule.start == truth.start && rule.end == truth.end);
			assert_true(rule.cfa.reg == truth.cfa.reg &&
				    rule.cfa.value == truth.cfa.value);
		}
	}
	assert_true(found[0] < known);
	assert_int_equal(found[2], known);
}

TEST(a_hole_costs_a_rule_until_it_is_filled_and_never_changes_one)
{
	check_holes("-static-pie");
	check_holes("-static -Wl,--no-eh-frame-hdr");
}

TEST(a_function_with_no_frame_pointer_never_borrows_its_caller_s)
{
	struct scene *scene = begin(&x86);
	struct ks_image_part frames;

	assert_true(ks_image_section_named(scene->file->image, ".eh_frame", &frames));
	scene->file->is_absent[frames.offset / FAKE_PAGE_BYTES] = true;
	STACK(0, 0, WORD(20), AT(in_root));
	scene->registers.values[X86_BP] = WORD(2);
	EXPECT_CUT(AT(in_aligned));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_remembered_row_comes_back_after_an_early_return),
		cmocka_unit_test(a_call_that_ends_its_function_stays_in_that_function),
		cmocka_unit_test(a_saved_register_is_restored_and_a_popped_one_keeps_its_value),
		cmocka_unit_test(the_offset_of_the_cfa_outlasts_an_expression),
		cmocka_unit_test(each_instruction_of_a_plt_entry_leads_to_its_caller),
		cmocka_unit_test(a_signal_frame_of_x86_64_leads_to_the_interrupted_code),
		cmocka_unit_test(a_signal_frame_of_arm64_restores_the_link_register),
		cmocka_unit_test(a_coroutine_is_whole_at_its_base),
		cmocka_unit_test(code_with_no_tables_is_left_by_its_frame_pointer),
		cmocka_unit_test(no_frame_is_guessed),
		cmocka_unit_test(a_hole_costs_a_rule_until_it_is_filled_and_never_changes_one),
		cmocka_unit_test(a_function_with_no_frame_pointer_never_borrows_its_caller_s),
	};
	int failures = cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);

	fake_file_free(x86.file);
	fake_file_free(arm64.file);
	ks_buf_fini(&x86.symbols);
	ks_buf_fini(&arm64.symbols);
	return failures;
}
