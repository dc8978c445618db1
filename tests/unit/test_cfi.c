/*
 * test_cfi.c - compares every row of real programs' call frame information with libdw's. It reads
 * the files of its own process, or those that its arguments name.
 */
#include "helpers.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <inttypes.h>
#include <link.h>

#include "base/file.h"
#include "program/cfi.h"
#include "program/expression.h"

static struct ks_strings paths;

static struct ks_span zeroes_at(void *context KS_UNUSED, uint64_t address KS_UNUSED, size_t size)
{
	static const uint8_t zeroes[8];

	return (struct ks_span){ zeroes, size };
}

static bool can_evaluate(struct ks_image *image, const struct ks_unwind_rule *rule,
			 struct ks_location location)
{
	const struct ks_process_view process = { image->abi, .bytes_at = zeroes_at };
	uint64_t value = 0;

	return ks_dwarf_evaluate(image, rule->origin + (uint64_t)location.value, &process,
				 &(struct ks_registers){ .known = UINT64_MAX }, &value, &value);
}

static bool is_same_cfa(struct ks_image *image, const struct ks_unwind_rule *rule,
			Dwarf_Frame *frame)
{
	Dwarf_Op *ops;
	size_t count;

	if (dwarf_frame_cfa(frame, &ops, &count) || !count)
		return false;
	if (count > 1 || ops->atom != DW_OP_bregx)
		return rule->cfa.kind == KS_IS_EXPRESSION && can_evaluate(image, rule, rule->cfa);
	return rule->cfa.kind == KS_IS_REGISTER && rule->cfa.reg == ops->number &&
	       rule->cfa.value == (int64_t)ops->number2;
}

static bool is_same_register(struct ks_image *image, const struct ks_unwind_rule *rule,
			     Dwarf_Frame *frame, int number)
{
	struct ks_location ours = rule->registers[number];
	Dwarf_Op room[3], *ops;
	size_t count;

	if (dwarf_frame_register(frame, number, room, &ops, &count))
		return false;
	/* libdw fills in the ABI's defaults, where we leave a register unchanged. */
	if (!count && number == rule->return_register)
		return ours.kind == (ops ? KS_UNDEFINED : KS_UNCHANGED);
	if (!count)
		return ours.kind <= KS_UNDEFINED;
	if (number == image->abi->sp && ours.kind == KS_UNCHANGED)
		ours.kind = KS_IS_CFA;

	bool is_value = ops[count - 1].atom == DW_OP_stack_value;

	if (ops != room)
		return ours.kind == (is_value ? KS_IS_EXPRESSION : KS_AT_EXPRESSION) &&
		       can_evaluate(image, rule, ours);
	if (ops->atom == DW_OP_regx)
		return ours.kind == KS_IS_REGISTER &&
		       ours.reg ==
			       (ops->number < KS_DWARF_REGISTERS ? ops->number : KS_NO_REGISTER);
	return ours.kind == (is_value ? KS_IS_CFA : KS_AT_CFA) &&
	       ours.value == (count - is_value > 1 ? (int64_t)ops[1].number : 0);
}

/* @frame is NULL where libdw finds none. */
static bool is_same_row(struct ks_image *image, uint64_t address, Dwarf_Frame *frame)
{
	uint64_t offset = ks_image_offset_of(image, address);
	struct ks_unwind_rule rule;
	struct ks_fde fde;
	bool is_signal_frame;

	if (!ks_fde_find(image, offset, &fde) || !ks_cfi_rule(image, &fde, offset, &rule))
		return !frame;
	if (!frame || dwarf_frame_info(frame, NULL, NULL, &is_signal_frame) != rule.return_register)
		return false;
	for (int number = 0; number <= image->abi->ip; number++)
		if (!is_same_register(image, &rule, frame, number))
			return false;
	return is_signal_frame == fde.is_signal_frame && is_same_cfa(image, &rule, frame);
}

/* Checks the first and last byte of each row, and each byte between rows. Counts the rows. */
static size_t count_differences(struct ks_image *image, Dwarf_CFI *cfi,
				const struct ks_image_part *code, size_t *rows)
{
	size_t differences = 0;

	for (uint64_t at = code->address, end; at < code->address + code->size; at = end) {
		KS_AUTO_FREE Dwarf_Frame *frame = NULL;

		end = at + 1;
		if (!dwarf_cfi_addrframe(cfi, at, &frame)) {
			dwarf_frame_info(frame, NULL, &end, NULL);
			++*rows;
		}
		if ((!is_same_row(image, at, frame) || !is_same_row(image, end - 1, frame)) &&
		    differences++ < 5)
			print_error("the row at %#" PRIx64 " differs\n", at);
	}
	return differences;
}

static size_t compare_file(const char *path)
{
	KS_SCOPED(ks_buf) file = { 0 };
	size_t rows = 0, differences = 0;

	assert_int_equal(ks_read_file(path, SIZE_MAX / 2, &file, NULL), 0);

	const struct ks_span bytes = { file.items, file.len };
	KS_AUTO(ks_image) image = ks_image_of_bytes(&bytes);
	Elf *elf = elf_memory((char *)file.items, file.len);
	Dwarf_CFI *cfi = dwarf_getcfi_elf(elf);

	KS_VEC_FOR_EACH(segment, &image->segments)
		if (segment->type == PT_LOAD && segment->flags & PF_X)
			differences += count_differences(image, cfi, segment, &rows);
	dwarf_cfi_end(cfi);
	elf_end(elf);
	print_message("%s: %zu of %zu rows differ\n", path, differences, rows);
	return differences + !rows;
}

TEST(every_row_equals_that_of_libdw)
{
	size_t faults = 0;

	assert_true(paths.len);
	KS_VEC_FOR_EACH(path, &paths)
		faults += compare_file(*path);
	assert_int_equal(faults, 0);
}

static int add_path(struct dl_phdr_info *file, size_t size KS_UNUSED, void *context KS_UNUSED)
{
	if (!*file->dlpi_name || strstr(file->dlpi_name, "/libc.so") ||
	    strstr(file->dlpi_name, "/ld-"))
		KS_VEC_PUSH(&paths, *file->dlpi_name ? file->dlpi_name : "/proc/self/exe");
	return 0;
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(every_row_equals_that_of_libdw) };

	elf_version(EV_CURRENT);
	for (int i = 1; i < argc; i++)
		KS_VEC_PUSH(&paths, argv[i]);
	if (!paths.len)
		dl_iterate_phdr(add_path, NULL);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
