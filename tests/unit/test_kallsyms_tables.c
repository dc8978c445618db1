#include "base/alloc.h"
#include "fake_kallsyms.h"
#include "helpers.h"
#include "symbols/kallsyms_tables.h"
#include "symbols/kernel_image.h"

#define TEXT UINT64_C(0xffffffff9a000000)
#define ORIGIN (TEXT + 0x1000000)
#define MAX_COUNT 6150

struct sample {
	struct fake_symbol symbols[MAX_COUNT];
	struct ks_arena names;
	struct ks_buf image;
};

static void sample_fini(struct sample *sample)
{
	ks_arena_fini(&sample->names);
	ks_buf_fini(&sample->image);
}

static void sample_write(struct sample *sample, int layout, size_t count)
{
	uint64_t seed = count;

	for (size_t i = 0; i < count; i++)
		sample->symbols[i] =
			(struct fake_symbol){ TEXT + 16 * (i - i % 3 / 2),
					      ks_arena_format(&sample->names, "tfiller_%zu", i) };
	if (fake_kallsyms_layouts[layout].absolute_percpu)
		sample->symbols[0] = (struct fake_symbol){ 0x35200, "Acurrent_task" };
	sample->symbols[9].name = "Wa_token_of_more_than_sixteen_bytes_and_more";
	sample->symbols[300].name = ks_arena_format(&sample->names, "T_ZN%0300d", 7);
	/* Other constants surround the tables, and among them a decoy. */
	ks_buf_put(&sample->image, "0\0001\0002\0003\0004\0005\0006\0007\0008\0009", 20);
	for (size_t i = 0; i < 4 * count; i++)
		ks_buf_u16(&sample->image, i % 2 ? 0 : (uint16_t)test_random(&seed, 2000));
	fake_kallsyms_write(&sample->image, ORIGIN, layout, sample->symbols, count);
}

static bool decode(struct ks_span image, struct ks_kallsyms_list *list)
{
	size_t at = 0;

	return ks_kallsyms_find_tokens(image, &at) && ks_kallsyms_decode_tables(image, at, list);
}

TEST(every_layout_decodes_at_every_padding)
{
	for (int layout = 0; layout < FAKE_LAYOUTS; layout++) {
		for (size_t count = MAX_COUNT - 12; count <= MAX_COUNT; count++) {
			KS_SCOPED(sample) sample = { 0 };
			KS_SCOPED(ks_kallsyms_list) list = { 0 };

			sample_write(&sample, layout, count);
			assert_true(decode((struct ks_span){ sample.image.items, sample.image.len },
					   &list));
			assert_int_equal(list.floating, layout == FAKE_7_0);
			assert_int_equal(list.entries.len, count);
			ks_kallsyms_list_move(&list, list.floating ? ORIGIN : 0);
			for (size_t i = 0; i < count; i++) {
				const struct ks_kallsyms_entry *entry = &list.entries.items[i];

				assert_int_equal(entry->address, sample.symbols[i].address);
				assert_int_equal(entry->type, sample.symbols[i].name[0]);
				assert_string_equal(ks_kallsyms_entry_name(&list, entry),
						    sample.symbols[i].name + 1);
			}
		}
	}
}

TEST(tables_that_are_cut_give_no_symbols)
{
	KS_SCOPED(sample) sample = { 0 };

	sample_write(&sample, FAKE_5_10, MAX_COUNT);
	for (size_t len = 1; len < sample.image.len; len += 61) {
		KS_AUTO_FREE uint8_t *copy = ks_memdup(sample.image.items, len);
		KS_SCOPED(ks_kallsyms_list) list = { 0 };

		assert_false(decode((struct ks_span){ copy, len }, &list));
	}
}

/* Returns how many of the functions have a name, none of which may be wrong. */
static size_t count_right_names(const struct ks_kallsyms_list *list,
				const struct ks_kallsyms *truth)
{
	KS_AUTO(ks_kallsyms) syms = NULL;
	size_t named = 0;

	assert_int_equal(ks_kallsyms_list_index(list, &syms, NULL), 0);
	KS_VEC_FOR_EACH(right, &truth->table.symbols) {
		const struct ks_symbol *found =
			ks_symtab_find(&syms->table, right->start + right->size - 1);

		if (found) {
			assert_string_equal(found->name, right->name);
			assert_int_equal(found->start, right->start);
		}
		named += !!found;
	}
	return named;
}

TEST(an_absent_page_costs_its_own_symbols_and_gives_no_wrong_name)
{
	for (int layout = 0; layout < FAKE_LAYOUTS; layout++) {
		KS_SCOPED(sample) sample = { 0 };
		KS_SCOPED(ks_kallsyms_list) whole = { 0 };
		KS_AUTO(ks_kallsyms) truth = NULL;
		size_t tokens_at = 0, fatal = 0, costly = 0;

		sample_write(&sample, layout, MAX_COUNT);

		struct ks_span image = { sample.image.items, sample.image.len };

		assert_true(ks_kallsyms_find_tokens(image, &tokens_at) && decode(image, &whole));
		ks_kallsyms_list_move(&whole, whole.floating ? ORIGIN : 0);
		assert_int_equal(ks_kallsyms_list_index(&whole, &truth, NULL), 0);
		for (size_t at = 0; at < image.len; at += KS_SPARSE_PAGE_BYTES) {
			KS_AUTO_FREE uint8_t *bytes = ks_memdup(image.data, image.len);
			KS_AUTO_FREE bool *absent = ks_calloc(image.len, sizeof(*absent));
			KS_SCOPED(ks_kallsyms_list) list = { 0 };

			absent[at / KS_SPARSE_PAGE_BYTES] = true;
			memset(bytes + at, at % 8192 ? 0 : 0xff,
			       KS_MIN(image.len - at, KS_SPARSE_PAGE_BYTES));
			if (!ks_kallsyms_decode_sparse(
				    &(struct ks_sparse){ { bytes, image.len }, .absent = absent },
				    tokens_at, &list)) {
				fatal++;
				continue;
			}
			ks_kallsyms_list_move(&list, list.floating ? ORIGIN : 0);

			size_t lost = truth->table.symbols.len - count_right_names(&list, truth);

			/* A page has 1,024 addresses, or fewer names and the rest of their group.
			 */
			assert_in_range(lost, 0, 1024);
			costly += !!lost;
		}
		/* These have the count, the base, the markers and the tokens. */
		assert_in_range(fatal, 2, 6);
		assert_in_range(costly, 8, 32);
	}
}

TEST(an_image_names_its_functions)
{
	KS_SCOPED(sample) sample = { 0 };
	KS_AUTO(ks_kallsyms) syms = NULL;
	struct ks_error err;

	sample_write(&sample, FAKE_6_15, MAX_COUNT);

	struct ks_span image = { sample.image.items, sample.image.len };

	assert_int_equal(ks_kernel_image_decode(image, &syms, &err), 0);
	assert_string_equal(ks_symtab_find(&syms->table, TEXT + UINT64_C(16) * 600 + 5)->name,
			    "filler_600");
	image.len = 4096;
	assert_int_equal(ks_kernel_image_decode(image, &syms, &err), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_layout_decodes_at_every_padding),
		cmocka_unit_test(tables_that_are_cut_give_no_symbols),
		cmocka_unit_test(an_absent_page_costs_its_own_symbols_and_gives_no_wrong_name),
		cmocka_unit_test(an_image_names_its_functions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
