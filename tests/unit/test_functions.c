/*
 * test_functions.c - names functions from files with holes, against binutils and the whole-file
 * reader. It reads some stock programs, or those that its arguments name by absolute paths.
 */
#include "helpers.h"

#include <elf.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "fake_file.h"
#include "program/names/functions.h"
#include "symbols/elf.h"

#define LINK "-O2 -fPIC -shared -nostdlib"

static struct ks_strings paths;

static const char source[] =
	"void called(void), taken(void);\n"
	"static __attribute__((noinline)) void hidden(void) { called(); called(); }\n"
	"void *shown(void) { hidden(); taken(); return taken; }\n"
	"void *__shown(void) __attribute__((alias(\"shown\")));\n"
	"void *weakly_shown(void) __attribute__((weak, alias(\"shown\")));\n"
	"static void *resolver(void) { return hidden; }\n"
	"static void chosen(void) __attribute__((ifunc(\"resolver\")));\n"
	"void choose(void) { chosen(); chosen(); }\n";

static const char *name_at(struct ks_functions *functions, uint64_t offset)
{
	struct ks_function function;

	if (!ks_functions_find(functions, offset, &function))
		return NULL;
	assert_true(offset - function.start < function.size);
	return function.name;
}

static void read_whole(const char *path, struct ks_symtab *table)
{
	KS_AUTO(ks_elf) elf = NULL;

	assert_int_equal(ks_elf_open(path, &elf, NULL), 0);

	KS_AUTO(ks_elf) packed = ks_elf_open_mini_debug(elf);

	ks_elf_read_symbols(elf, packed, table);
	assert_true(table->symbols.len);
}

static uint64_t start_of(const struct ks_symtab *table, const char *name)
{
	KS_VEC_FOR_EACH(symbol, &table->symbols)
		if (!strcmp(symbol->name, name))
			return symbol->start;
	fail_msg("%s is missing", name);
	return 0;
}

static size_t count_named(struct ks_functions *functions, const struct ks_symtab *table)
{
	size_t count = 0;

	KS_VEC_FOR_EACH(symbol, &table->symbols)
		count += !strcmp(name_at(functions, symbol->start) ?: "", symbol->name);
	return count;
}

/* Checks both ends of each function, and the byte after it. */
static void assert_same_names(const char *path, bool hides_sections)
{
	KS_AUTO(fake_file) file = fake_file_open(path);
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);
	KS_SCOPED(ks_symtab) table = { 0 };

	file->hides_sections = hides_sections;
	read_whole(path, &table);
	KS_VEC_FOR_EACH(symbol, &table.symbols) {
		uint64_t end = symbol->start + symbol->size;

		assert_string_equal(name_at(functions, symbol->start) ?: "", symbol->name);
		assert_string_equal(name_at(functions, end - 1) ?: "", symbol->name);
		if (!ks_symtab_find(&table, end))
			assert_null(name_at(functions, end));
	}
}

/* objdump names the stubs by its own means, except those of IFUNCs. */
static void assert_stubs_of_objdump(const char *path, size_t least)
{
	KS_AUTO(fake_file) file = fake_file_open(path);
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);
	char line[2048], name[1024];
	size_t count = 0;

	assert_true(run_shell(
		"%sobjdump -d -j .plt -j .plt.sec -j .plt.got %s | grep '^[^*]*@plt>:$' >stubs",
		file->image->abi == &ks_abi_arm64 ? "aarch64-linux-gnu-" : "x86_64-linux-gnu-",
		path));
	file->hides_sections = true;

	FILE *stubs = fopen("stubs", "r");

	for (char *rest; fgets(line, sizeof(line), stubs); count++) {
		uint64_t offset = ks_image_offset_of(file->image, strtoull(line, &rest, 16));

		assert_int_equal(sscanf(rest, " <%1023[^>]", name), 1);
		assert_string_equal(name_at(functions, offset) ?: "", name);
		assert_string_equal(name_at(functions, offset + 7) ?: "", name);
	}
	fclose(stubs);
	assert_true(count >= least);
}

TEST(stock_programs_have_the_names_of_the_whole_file)
{
	KS_VEC_FOR_EACH(path, &paths)
		assert_same_names(*path, false);
}

TEST(stock_programs_have_the_stubs_of_objdump)
{
	KS_VEC_FOR_EACH(path, &paths)
		assert_stubs_of_objdump(*path, 5);
}

/* Whether nm, whose output is in @listing, has @name at @address. */
static bool is_listed(const char *listing, uint64_t address, const char *name)
{
	KS_AUTO_FREE char *line = ks_format("%016" PRIx64 " %s\n", address, name);

	return strstr(listing, line);
}

static void assert_true_despite_holes(const char *path, uint64_t seed, const char *listing,
				      const struct ks_symtab *table)
{
	KS_AUTO(fake_file) file = fake_file_open(path);
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);

	fake_file_punch(file, seed, seed % 2 ? 10 : 40);
	KS_VEC_FOR_EACH(symbol, &table->symbols) {
		const char *name = name_at(functions, symbol->start);
		uint64_t end = symbol->start + symbol->size;

		/* An IFUNC's stub is named after any alias of its resolver. */
		if (name && strcmp(name, symbol->name) != 0 &&
		    !(ks_ends_with(name, "@plt") && ks_ends_with(symbol->name, "@plt") &&
		      strstr(listing, strndupa(name, strlen(name) - 4))) &&
		    !is_listed(listing, ks_image_address_of(file->image, symbol->start), name))
			fail_msg("%s is named %s", symbol->name, name);
		if (!ks_symtab_find(table, end))
			assert_null(name_at(functions, end));
	}
	fake_file_punch(file, seed, 0);
	fake_file_retry(file);
	assert_int_equal(count_named(functions, table), table->symbols.len);
}

TEST(holes_cost_names_only_until_they_are_filled)
{
	KS_VEC_FOR_EACH(path, &paths) {
		KS_SCOPED(ks_symtab) table = { 0 };
		KS_SCOPED(ks_buf) listing = { 0 };

		read_whole(*path, &table);
		assert_true(run_shell("(nm -D --without-symbol-versions %s; nm %s) 2>/dev/null | "
				      "sed 's/ . / /' >listing",
				      *path, *path));
		assert_int_equal(ks_read_file("listing", SIZE_MAX / 2, &listing, NULL), 0);
		for (uint64_t seed = 1; seed <= 12; seed++)
			assert_true_despite_holes(*path, seed, (const char *)listing.items, &table);
	}
}

static void assert_layouts(const char *prefix, const char *const *flags)
{
	if (!run_shell("command -v %sgcc >/dev/null", prefix))
		skip();
	write_text("a.c", source);
	for (; *flags; flags++) {
		assert_true(run_shell("%sgcc " LINK " %s a.c -o a.so 2>/dev/null && "
				      "%sstrip a.so -o stripped.so",
				      prefix, *flags, prefix));
		assert_same_names("a.so", false);
		assert_same_names("stripped.so", true);
		assert_stubs_of_objdump("stripped.so", 2);

		KS_SCOPED(ks_symtab) table = { 0 };

		read_whole("a.so", &table);
		assert_true(start_of(&table, "shown") && start_of(&table, "resolver@plt"));
	}
}

TEST(each_layout_of_x86_64)
{
	assert_layouts("x86_64-linux-gnu-",
		       (const char *[]){ "-Wl,--hash-style=sysv", "-Wl,--hash-style=gnu,-z,now",
					 "-fcf-protection -Wl,-z,ibtplt", NULL });
}

TEST(each_layout_of_arm64)
{
	assert_layouts(
		"aarch64-linux-gnu-",
		(const char *[]){ "", "-Wl,-z,force-bti", "-Wl,-z,force-bti,-z,pac-plt", NULL });
}

/* Builds a.so, and returns the name that b.so, which @edit makes of it, has for @function. */
static char *name_after(const char *flags, const char *edit, const char *function)
{
	KS_SCOPED(ks_symtab) table = { 0 };
	struct ks_function found;

	assert_true(run_shell("gcc " LINK " %s a.c -o a.so && %s", flags, edit));
	read_whole("a.so", &table);

	KS_AUTO(fake_file) file = fake_file_open("b.so");
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);

	assert_true(ks_functions_find(functions, start_of(&table, function) + 1, &found));
	assert_int_equal(found.start, start_of(&table, function));
	return ks_strdup(found.name ?: "");
}

TEST(mini_debug_info_names_a_static_function)
{
	write_text("a.c", source);

	KS_AUTO_FREE char *name =
		name_after("",
			   "objcopy --only-keep-debug a.so mini && xz -f mini && "
			   "objcopy -S --add-section .gnu_debugdata=mini.xz a.so b.so",
			   "hidden");

	assert_string_equal(name, "hidden");
}

TEST(a_label_does_not_name_the_next_function)
{
	write_text("a.c", "asm(\".text; label: nop; nop; nop; nop\");\n"
			  "static __attribute__((used)) int next(int a) { return a * a; }\n");

	KS_AUTO_FREE char *own = name_after("-fno-toplevel-reorder", "cp a.so b.so", "label");
	KS_AUTO_FREE char *next =
		name_after("-fno-toplevel-reorder", "objcopy -N next a.so b.so", "next");

	assert_string_equal(own, "label");
	assert_string_equal(next, "");
}

TEST(a_tail_call_through_the_got_is_no_stub)
{
	write_text("a.c", "void far(void);\n"
			  "static __attribute__((used)) void near(void) { far(); }\n"
			  "int last(void) { return 1; }\n");

	KS_AUTO_FREE char *name =
		name_after("-fno-plt -fno-toplevel-reorder", "strip a.so -o b.so", "near");

	assert_string_equal(name, "");
}

#define MANY 300000
#define NAME_BYTES 8

/* Function N is the byte at offset N, and has N as its name. They are listed out of order. */
static struct ks_buf file_of_many_symbols(void)
{
	const uint64_t names = 4096, symbols = names + (uint64_t)MANY * NAME_BYTES;
	const struct {
		Elf64_Ehdr header;
		Elf64_Phdr code;
		Elf64_Shdr sections[3];
	} head = {
		{ ELFMAG "\2\1", .e_machine = EM_X86_64, .e_phoff = 64, .e_phnum = 1,
		  .e_shoff = 64 + sizeof(Elf64_Phdr), .e_shnum = 3 },
		{ PT_LOAD, PF_X, .p_filesz = MANY },
		{ { 0 },
		  { .sh_type = SHT_STRTAB, .sh_offset = names, .sh_size = symbols - names },
		  { .sh_type = SHT_SYMTAB,
		    .sh_offset = symbols,
		    .sh_size = MANY * sizeof(Elf64_Sym),
		    .sh_link = 1 } },
	};
	struct ks_buf file = { 0 };

	ks_buf_put(&file, &head, sizeof(head));
	ks_buf_pad(&file, 0, names);
	for (uint32_t i = 0; i < MANY; i++)
		snprintf((char *)ks_buf_zeroes(&file, NAME_BYTES), NAME_BYTES, "%" PRIu32, i);
	for (uint32_t i = 0, n = 0; i < MANY; i++, n = (n + 7919) % MANY)
		ks_buf_put(&file, &(Elf64_Sym){ n * NAME_BYTES, STT_FUNC, 0, 1, n, 1 },
			   sizeof(Elf64_Sym));
	return file;
}

TEST(a_large_table_loads_over_several_rounds_and_stays_small)
{
	KS_AUTO(fake_file) file = fake_file_new(file_of_many_symbols());
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);

	/* The table has 1,758 pages. */
	file->allowance = 500;
	for (int round = 0; round < 4; round++) {
		fake_file_retry(file);
		name_at(functions, 0);
	}
	file->allowance = 0;
	for (uint64_t n = 0; n < MANY; n++)
		assert_int_equal(strtoull(name_at(functions, n) ?: "-1", NULL, 10), n);
	assert_in_range(ks_functions_bytes(functions), MANY, 4 << 20);
}

TEST(an_absent_table_takes_few_of_a_rounds_reads)
{
	KS_AUTO(fake_file) file = fake_file_new(file_of_many_symbols());
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);

	fake_file_punch(file, 1, 100);
	assert_null(name_at(functions, 0));
	assert_in_range(file->image->misses, 1, 100);
}

static int add_libc(struct dl_phdr_info *file, size_t size KS_UNUSED, void *context KS_UNUSED)
{
	if (strstr(file->dlpi_name, "/libc.so"))
		KS_VEC_PUSH(&paths, file->dlpi_name);
	return 0;
}

TEST(the_vdso_is_named)
{
	KS_AUTO(ks_elf) vdso = ks_elf_open_own_vdso();
	KS_SCOPED(ks_symtab) table = { 0 };
	struct ks_buf bytes = { 0 };

	if (!vdso)
		skip();
	assert_true(
		ks_elf_read(vdso, 0, ks_buf_zeroes(&bytes, ks_elf_size(vdso)), ks_elf_size(vdso)));
	ks_elf_read_symbols(vdso, NULL, &table);

	KS_AUTO(fake_file) file = fake_file_new(bytes);
	KS_AUTO(ks_functions) functions = ks_functions_new(file->image);

	file->hides_sections = true;
	assert_true(table.symbols.len >= 3);
	assert_int_equal(count_named(functions, &table), table.symbols.len);
}

int main(int argc, char **argv)
{
	static const char *const stock[] = { "/usr/bin/xz", "/usr/bin/python3" };
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(stock_programs_have_the_names_of_the_whole_file),
		cmocka_unit_test(stock_programs_have_the_stubs_of_objdump),
		cmocka_unit_test(holes_cost_names_only_until_they_are_filled),
		cmocka_unit_test(each_layout_of_x86_64),
		cmocka_unit_test(each_layout_of_arm64),
		cmocka_unit_test(mini_debug_info_names_a_static_function),
		cmocka_unit_test(a_label_does_not_name_the_next_function),
		cmocka_unit_test(a_tail_call_through_the_got_is_no_stub),
		cmocka_unit_test(a_large_table_loads_over_several_rounds_and_stays_small),
		cmocka_unit_test(an_absent_table_takes_few_of_a_rounds_reads),
		cmocka_unit_test(the_vdso_is_named),
	};

	for (int i = 1; i < argc; i++)
		KS_VEC_PUSH(&paths, argv[i]);
	for (size_t i = 0; argc == 1 && i < KS_ARRAY_LEN(stock); i++)
		if (!access(stock[i], R_OK))
			KS_VEC_PUSH(&paths, stock[i]);
	if (argc == 1)
		dl_iterate_phdr(add_libc, NULL);
	return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
