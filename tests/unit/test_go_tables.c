/*
 * test_go_tables.c - compares what Go's pclntab gives with a program's .symtab and .debug_frame,
 * which stripping would remove. It builds a program, or reads those at the absolute paths given.
 */
#include "helpers.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/text.h"
#include "fake_file.h"
#include "program/dynamic.h"
#include "program/go_tables.h"
#include "program/unwinder.h"
#include "symbols/elf.h"

static struct ks_strings paths;

static int build_programs(void **state)
{
	static const char *const builds[][2] = { { "plain", "" }, { "pie", "-buildmode=pie" } };

	if (enter_scratch_folder(state))
		return -1;
	if (paths.len || !run_shell("command -v go >/dev/null"))
		return 0;
	write_text("a.go", "package main\nfunc main() { println(make([]byte, 1<<20)) }\n");
	for (size_t i = 0; i < KS_ARRAY_LEN(builds); i++) {
		if (!run_shell("GOCACHE=$PWD/cache go build %s -o %s a.go", builds[i][1],
			       builds[i][0]))
			return -1;
		KS_VEC_PUSH(&paths, builds[i][0]);
	}
	return 0;
}

/* The section headers are hidden, as they are in most guests. */
static struct fake_file *open_program(const char *path, struct ks_symtab *table)
{
	struct fake_file *file = fake_file_open(path);
	KS_AUTO(ks_elf) elf = NULL;

	assert_int_equal(ks_elf_open(path, &elf, NULL), 0);
	ks_elf_read_symbols(elf, NULL, table);
	file->hides_sections = true;
	return file;
}

/* .symtab marks assembly functions by a suffix. */
static bool is_named(const struct ks_symbol *symbol, const char *name)
{
	return ks_starts_with(symbol->name, name) &&
	       (!symbol->name[strlen(name)] || !strcmp(symbol->name + strlen(name), ".abi0"));
}

/* The two tables spell generic functions, and those that the compiler makes up, differently. */
static bool is_comparable(const struct ks_symbol *symbol)
{
	return (ks_starts_with(symbol->name, "runtime.") ||
		ks_starts_with(symbol->name, "main.")) &&
	       !strchr(symbol->name, '[') && !ks_ends_with(symbol->name, "text");
}

static size_t count_names(struct fake_file *file, const struct ks_symtab *table, size_t *missing)
{
	KS_SCOPED(ks_buf) buffer = { 0 };
	struct ks_go_function function;
	size_t count = 0;

	*missing = 0;
	KS_VEC_FOR_EACH(symbol, &table->symbols) {
		if (!is_comparable(symbol))
			continue;

		const char *name = ks_go_function_find(file->image,
						       symbol->start + symbol->size - 1, &function)
					   ? ks_go_function_name(file->image, &function, &buffer)
					   : NULL;

		if (name && (function.start != symbol->start || !is_named(symbol, name)))
			fail_msg("%s is named %s", symbol->name, name);
		count += !!name;
		*missing += !name;
	}
	return count;
}

TEST(names_are_those_of_symtab_or_none)
{
	if (!paths.len)
		skip();
	KS_VEC_FOR_EACH(path, &paths) {
		for (uint64_t seed = 0; seed < 8; seed++) {
			KS_SCOPED(ks_symtab) table = { 0 };
			KS_AUTO(fake_file) file = open_program(*path, &table);
			size_t missing;

			fake_file_punch(file, seed, 3 * (unsigned int)seed);
			count_names(file, &table, &missing);
			fake_file_punch(file, seed, 0);
			fake_file_retry(file);
			assert_true(count_names(file, &table, &missing) > 800);
			assert_int_equal(missing, 0);
		}
	}
}

/* Such a program has C's unwind tables, and no note that tells of Go. */
TEST(a_c_linker_and_an_empty_build_id_do_not_hide_the_tables)
{
	if (!paths.len)
		skip();
	assert_true(run_shell("GOCACHE=$PWD/cache go build -ldflags='-linkmode=external -buildid=' "
			      "-o external a.go"));

	KS_SCOPED(ks_symtab) table = { 0 };
	KS_AUTO(fake_file) file = open_program("external", &table);
	size_t missing;

	assert_non_null(ks_image_segment(file->image, PT_GNU_EH_FRAME));
	assert_true(count_names(file, &table, &missing) > 800);
}

/* This clears the words that a PIE's relocations fill in, as lld leaves them. */
TEST(relocations_alone_lead_to_the_tables)
{
	if (!paths.len)
		skip();
	KS_VEC_FOR_EACH(path, &paths) {
		KS_SCOPED(ks_symtab) table = { 0 };
		KS_AUTO(fake_file) file = open_program(*path, &table);
		struct ks_dynamic dynamic;
		size_t missing;

		if (!ks_dynamic_read(file->image, &dynamic))
			continue;
		for (uint64_t at = 0; at < dynamic.relocations.size; at += sizeof(Elf64_Rela)) {
			const uint8_t *relocation =
				file->bytes.items + dynamic.relocations.offset + at;
			uint64_t offset = ks_image_offset_of(
				file->image, KS_ELF_FIELD(relocation, Elf64_Rela, r_offset));

			if (offset != KS_NOT_IN_IMAGE)
				memset(file->bytes.items + offset, 0, 8);
		}
		assert_true(count_names(file, &table, &missing) > 800);
	}
}

static void assert_rule_of_libdw(Dwarf_CFI *cfi, uint64_t address, const struct ks_abi *abi,
				 const struct ks_unwind_rule *rule)
{
	KS_AUTO_FREE Dwarf_Frame *frame = NULL;
	Dwarf_Op room[3], *ops;
	size_t count;

	assert_int_equal(dwarf_cfi_addrframe(cfi, address, &frame), 0);
	assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
	assert_int_equal(rule->cfa.reg, ops->number);
	assert_int_equal(rule->cfa.value, ops->number2);
	assert_int_equal(dwarf_frame_register(frame, dwarf_frame_info(frame, NULL, NULL, NULL),
					      room, &ops, &count),
			 0);
	assert_int_equal(rule->registers[abi->ip].kind, count ? KS_AT_CFA : KS_IS_REGISTER);
	assert_int_equal(rule->registers[abi->ip].value, count > 1 ? ops[1].number : 0);
}

/* Returns the share of instructions that have an exact rule, in percent. */
static size_t compare_rules(const char *path, unsigned int hole_percent)
{
	KS_SCOPED(ks_symtab) table = { 0 };
	KS_AUTO(fake_file) file = open_program(path, &table);
	KS_AUTO_FREE char *copy = ks_memdup(file->bytes.items, file->bytes.len);
	Elf *elf = elf_memory(copy, file->bytes.len);
	Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	struct ks_image *image = file->image;
	struct ks_unwind_rule rule;
	size_t all = 0, exact = 0;

	assert_non_null(dwarf);
	fake_file_punch(file, hole_percent, hole_percent);
	KS_VEC_FOR_EACH(symbol, &table.symbols) {
		/* .debug_frame misses the tail call of the one, and ends stacks at the other. */
		if (image->abi == &ks_abi_arm64 && (is_named(symbol, "runtime.systemstack") ||
						    is_named(symbol, "runtime.sigtramp")))
			continue;
		for (uint64_t at = 0; is_comparable(symbol) && at < symbol->size;
		     at += at < 64 || symbol->size - at < 64 ? 4 : 32, all++) {
			if (!ks_go_rule(image, symbol->start + at, &rule) ||
			    rule.kind != KS_RULE_CALL)
				continue;
			assert_rule_of_libdw(dwarf_getcfi(dwarf),
					     ks_image_address_of(image, symbol->start + at),
					     image->abi, &rule);
			exact++;
		}
	}
	dwarf_end(dwarf);
	elf_end(elf);
	return all ? 100 * exact / all : 0;
}

TEST(rules_are_those_of_debug_frame)
{
	if (!paths.len)
		skip();
	KS_VEC_FOR_EACH(path, &paths) {
		assert_in_range(compare_rules(*path, 0), 97, 100);
		compare_rules(*path, 5);
	}
}

static const struct ks_symbol *assembly_function(const struct ks_symtab *table, const char *name)
{
	const struct ks_symbol *found = NULL;

	KS_VEC_FOR_EACH(symbol, &table->symbols)
		if (is_named(symbol, name) && (!found || strcmp(symbol->name, name) != 0))
			found = symbol;
	assert_non_null(found);
	return found;
}

TEST(the_runtime_has_its_special_frames)
{
	static const struct {
		const char *name;
		enum ks_rule_kind kind;
	} cases[] = {
		{ "runtime.goexit", KS_RULE_OUTERMOST },
		{ "runtime.mstart", KS_RULE_OUTERMOST },
		{ "runtime.mcall", KS_RULE_OUTERMOST },
		{ "runtime.morestack", KS_RULE_OUTERMOST },
		{ "runtime.systemstack", KS_RULE_STACK_SWITCH },
		{ "runtime.asmcgocall", KS_RULE_STACK_SWITCH },
		{ "runtime.nanotime1", KS_RULE_STACK_SWITCH },
		{ "runtime.asyncPreempt", KS_RULE_SIGNAL },
		{ "runtime.sigtramp", KS_RULE_CALL },
	};

	if (!paths.len)
		skip();
	KS_VEC_FOR_EACH(path, &paths) {
		KS_SCOPED(ks_symtab) table = { 0 };
		KS_AUTO(fake_file) file = open_program(*path, &table);
		struct ks_unwind_rule rule;

		for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
			const struct ks_symbol *symbol = assembly_function(&table, cases[i].name);

			assert_true(
				ks_go_rule(file->image, symbol->start + symbol->size / 2, &rule));
			if (rule.kind != cases[i].kind)
				fail_msg("%s has a rule of kind %d", symbol->name, rule.kind);
		}
	}
}

/* A goroutine's stack, in a process that has the file mapped at 0. */
struct goroutine {
	struct ks_image *image;
	uint64_t words[128];
};

#define STACK 0xc000000000

static struct ks_span bytes_at(void *context, uint64_t address, size_t size)
{
	const struct goroutine *goroutine = context;

	if (address - STACK > sizeof(goroutine->words) - size)
		return (struct ks_span){ 0 };
	return (struct ks_span){ (const uint8_t *)goroutine->words + (address - STACK), size };
}

static bool find_code(void *context, uint64_t address, struct ks_code_place *out)
{
	*out = (struct ks_code_place){ .image = ((struct goroutine *)context)->image,
				       .offset = address };
	return address < out->image->source.size;
}

static uint64_t return_address(const struct fake_file *file, const struct ks_symbol *caller,
			       const struct ks_symbol *callee)
{
	for (uint64_t at = caller->start + 5; at < caller->start + caller->size; at++)
		if (file->bytes.items[at - 5] == 0xe8 &&
		    (uint32_t)(at + ks_little_uint(file->bytes.items + at - 4, 4)) == callee->start)
			return at;
	fail_msg("%s does not call %s", caller->name, callee->name);
	return 0;
}

static void assert_caller_is_found(struct fake_file *file, const struct ks_symtab *table)
{
	const struct ks_symbol *switcher = assembly_function(table, "runtime.systemstack");
	uint64_t in_worker =
		return_address(file, assembly_function(table, "runtime.gcBgMarkWorker"), switcher);
	struct goroutine goroutine = { .image = file->image };
	const struct ks_process_view process = { &ks_abi_x86_64, UINT64_MAX, .bytes_at = bytes_at,
						 .find_code = find_code, .context = &goroutine };
	struct ks_registers registers = { .is_interrupted = true };
	KS_AUTO(ks_unwinder) unwinder = ks_unwinder_new();
	struct ks_unwind_rule worker, rule;
	struct ks_user_frame frames[8];
	bool is_whole;

	ks_register_set(&registers, process.abi->ip, switcher->start + switcher->size / 2);
	assert_true(ks_go_rule(file->image, registers.values[process.abi->ip], &rule));
	assert_true(ks_go_rule(file->image, in_worker - 1, &worker));

	size_t top = KS_ARRAY_LEN(goroutine.words) - 1,
	       slot = top - 1 - (size_t)worker.cfa.value / 8;

	goroutine.words[top] = assembly_function(table, "runtime.goexit")->start + 1;
	goroutine.words[slot + 1] = in_worker;
	goroutine.words[slot] = STACK + 8 * (top - 1);
	/* Earlier calls have left this behind, among the worker's variables. */
	goroutine.words[top - 3] = in_worker;
	ks_register_set(&registers, process.abi->sp, 0x7f0000000000);
	ks_register_set(&registers, process.abi->fp,
			STACK + 8 * (rule.cfa.kind == KS_PAST_GO_SWITCH ? top - 1 : slot));
	assert_int_equal(ks_unwind(unwinder, &process, registers, frames, 8, &is_whole), 3);
	assert_true(is_whole);
	assert_int_equal(frames[1].ip, in_worker);
}

TEST(the_caller_of_systemstack_is_not_skipped)
{
	size_t count = 0;

	KS_VEC_FOR_EACH(path, &paths) {
		KS_SCOPED(ks_symtab) table = { 0 };
		KS_AUTO(fake_file) file = open_program(*path, &table);

		if (file->image->abi == &ks_abi_x86_64 && ++count)
			assert_caller_is_found(file, &table);
	}
	if (!count)
		skip();
}

/* The offsets are those of Go 1.19. */
TEST(a_cleared_frame_pointer_is_read_from_the_goroutine)
{
	enum { G0 = 0, M = 16, CURG = 48, RECORD = 100 };
	struct goroutine goroutine = { .words = { [G0 + 48 / 8] = STACK + 8 * M,
						  [M + 192 / 8] = STACK + 8 * CURG,
						  [CURG + 56 / 8] = STACK + 8 * RECORD + 8,
						  [CURG + 104 / 8] = STACK + 8 * RECORD } };
	const struct ks_process_view process = { &ks_abi_arm64, .bytes_at = bytes_at,
						 .context = &goroutine };
	struct ks_registers registers = { 0 };
	uint64_t cfa;

	ks_register_set(&registers, 28, STACK + 8 * G0);
	ks_register_set(&registers, process.abi->fp, 0);
	assert_true(ks_go_find_cfa((struct ks_code_place){ 0 }, &process, &registers, NULL, &cfa));
	assert_int_equal(cfa, STACK + 8 * RECORD + 16);
	goroutine.words[CURG + 56 / 8] += 16;
	assert_false(ks_go_find_cfa((struct ks_code_place){ 0 }, &process, &registers, NULL, &cfa));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_are_those_of_symtab_or_none),
		cmocka_unit_test(a_c_linker_and_an_empty_build_id_do_not_hide_the_tables),
		cmocka_unit_test(relocations_alone_lead_to_the_tables),
		cmocka_unit_test(rules_are_those_of_debug_frame),
		cmocka_unit_test(the_runtime_has_its_special_frames),
		cmocka_unit_test(the_caller_of_systemstack_is_not_skipped),
		cmocka_unit_test(a_cleared_frame_pointer_is_read_from_the_goroutine),
	};

	for (int i = 1; i < argc; i++)
		KS_VEC_PUSH(&paths, argv[i]);
	return cmocka_run_group_tests(tests, build_programs, leave_scratch_folder);
}
