/*
 * test_walk.c - holds the rules that come from a function's code to those of its FDE. It reads its
 * own C library, or the files that its arguments name, of either architecture.
 */
#include "helpers.h"

#include <dlfcn.h>
#include <elf.h>

#include "base/file.h"
#include "program/cfi.h"
#include "program/walk/effects.h"
#include "program/walk/walk.h"

/* One in this many instructions is tried as a sample, and likewise calls as a caller's frame. */
#define SAMPLE_STRIDE 97
#define CALL_STRIDE 7

static struct ks_strings paths;

struct tally {
	size_t instructions, calls, right, wrong, none;
};

/* An FDE may leave a register's slot in place after the epilogue has restored it. */
static bool agrees(struct ks_location ours, struct ks_location truth)
{
	return ours.kind != KS_AT_CFA || (truth.kind == KS_AT_CFA && truth.value == ours.value);
}

static void compare(struct ks_image *image, const struct ks_fde *fde, uint64_t site, uint64_t ip,
		    struct tally *tally)
{
	struct ks_unwind_rule truth, ours;

	if (!ks_cfi_rule(image, fde, site, &truth) || truth.kind != KS_RULE_CALL ||
	    truth.cfa.kind != KS_IS_REGISTER)
		return;
	if (!ks_rule_by_walking(image, ip, ip == site, true, fde->start, fde->end, &ours)) {
		tally->none++;
		return;
	}

	/* Where a function keeps a frame pointer, either register leads to the same CFA. */
	bool is_same_cfa = ours.cfa.reg == truth.cfa.reg
				   ? ours.cfa.value == truth.cfa.value
				   : truth.cfa.reg != image->abi->sp ||
					     truth.registers[image->abi->fp].kind == KS_AT_CFA;

	if (is_same_cfa &&
	    agrees(ours.registers[image->abi->fp], truth.registers[image->abi->fp]) &&
	    agrees(ours.registers[truth.return_register], truth.registers[truth.return_register]))
		tally->right++;
	else
		tally->wrong++;
}

static void compare_function(struct ks_image *image, const uint8_t *file, const struct ks_fde *fde,
			     struct tally *tally)
{
	bool is_reached = true;

	for (uint64_t at = fde->start; at < fde->end;) {
		struct ks_span code = { file + at, fde->end - at };
		struct ks_effects effects =
			image->abi == &ks_abi_arm64 ? ks_arm64_effects(code) : ks_x86_effects(code);

		if (!effects.size)
			return;
		is_reached |= !effects.is_padding;
		if (is_reached && !(tally->instructions++ % SAMPLE_STRIDE))
			compare(image, fde, at, at, tally);
		if (effects.flow == KS_FLOW_CALLS)
			assert_true(image->abi->ends_with_call(file + at + effects.size -
							       KS_CALL_BYTES));
		if (effects.flow == KS_FLOW_CALLS && !(tally->calls++ % CALL_STRIDE))
			compare(image, fde, at, at + effects.size, tally);
		is_reached &= effects.flow == KS_FLOW_GOES_ON || effects.flow == KS_FLOW_CALLS ||
			      effects.flow == KS_FLOW_BRANCHES;
		at += effects.size;
	}
}

static struct tally compare_file(const char *path)
{
	KS_SCOPED(ks_buf) file = { 0 };
	struct tally tally = { 0 };
	struct ks_fde fde;

	assert_int_equal(ks_read_file(path, SIZE_MAX / 2, &file, NULL), 0);

	const struct ks_span bytes = { file.items, file.len };
	KS_AUTO(ks_image) image = ks_image_of_bytes(&bytes);

	KS_VEC_FOR_EACH(segment, &image->segments) {
		uint64_t end = segment->type == PT_LOAD && segment->flags & PF_X
				       ? segment->offset + segment->size
				       : 0;

		for (uint64_t at = segment->offset; at < end; at = KS_MAX(at + 4, fde.end))
			if (ks_fde_find(image, at, &fde))
				compare_function(image, file.items, &fde, &tally);
	}
	return tally;
}

/* A wrong rule mostly leads to a word that follows no call, which the unwinder then refuses. */
TEST(the_code_gives_the_rule_of_the_fde)
{
	assert_true(paths.len);
	KS_VEC_FOR_EACH(path, &paths) {
		struct tally tally = compare_file(*path);
		size_t all = tally.right + tally.wrong + tally.none;

		print_message("%s: of %zu rules, %zu are right, %zu wrong and %zu missing\n", *path,
			      all, tally.right, tally.wrong, tally.none);
		assert_true(all > 100);
		assert_true(100 * tally.right >= 95 * all);
		assert_true(100 * tally.wrong <= all);
	}
}

/* Programs at fixed addresses index their tables of functions so, and the C library does not. */
TEST(a_call_through_a_table_at_a_fixed_address_is_a_call)
{
	assert_true(
		ks_abi_x86_64.ends_with_call((const uint8_t *)"\x90\xff\x14\xc5\x40\x10\x85\x00"));
	assert_false(
		ks_abi_x86_64.ends_with_call((const uint8_t *)"\x90\x90\x90\x90\x90\xff\x14\xc5"));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_code_gives_the_rule_of_the_fde),
		cmocka_unit_test(a_call_through_a_table_at_a_fixed_address_is_a_call),
	};
	Dl_info libc;

	for (int i = 1; i < argc; i++)
		KS_VEC_PUSH(&paths, argv[i]);
	if (!paths.len && dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &libc))
		KS_VEC_PUSH(&paths, libc.dli_fname);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
