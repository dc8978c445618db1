/*
 * A hostile guest with no BTF. The input damages the pages that the inference of struct offsets has
 * read in a real guest. It can copy words, and so lead pointers into circles and into other
 * structs.
 */
#include "fuzz.h"

#include "guest_excerpt.h"

static const char *const paths[] = {
	FIXTURES "/structs-5.10.xz",
	FIXTURES "/structs-7.xz",
	FIXTURES "/structs-6.12-arm64.xz",
};

struct change {
	uint8_t *word;
	uint8_t before[8];
};

static uint8_t *choose_word(const struct guest_excerpt *guest, struct ks_cursor *input)
{
	struct excerpt_page *page = &guest->pages[ks_cursor_u16(input) % guest->page_count];

	return page->bytes + (size_t)ks_cursor_u16(input) * 8 % EXCERPT_PAGE_BYTES;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct guest_excerpt guests[KS_ARRAY_LEN(paths)];
	struct ks_cursor input = ks_cursor_over(data, size, false);
	size_t which = ks_cursor_u8(&input) % KS_ARRAY_LEN(paths);
	struct guest_excerpt *guest = &guests[which];
	KS_VEC(struct change) changes = { 0 };

	if (!guest->pages)
		guest_excerpt_init(guest, paths[which]);
	while (ks_cursor_left(&input)) {
		struct change *change = KS_VEC_ADD(&changes);
		uint8_t how = ks_cursor_u8(&input);

		change->word = choose_word(guest, &input);
		memcpy(change->before, change->word, 8);
		if (how & 8)
			memmove(change->word, choose_word(guest, &input), 8);
		else
			change->word[how % 8] = ks_cursor_u8(&input);
	}
	ks_guest_infer(&guest->kernel);
	while (changes.len--)
		memcpy(changes.items[changes.len].word, changes.items[changes.len].before, 8);
	free(changes.items);
	return 0;
}
