#include "cli/options/lists.h"

#include "base/file.h"
#include "base/text.h"

#define FILE_PREFIX "file://"
#define MAX_FILE_BYTES ((size_t)64 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Cuts the next entry that is not empty out of *rest. NULL at the end. */
static char *next_entry(char **rest, const char *separators)
{
	for (char *entry; (entry = strsep(rest, separators));) {
		/* Concatenated files may have a byte order mark at the start of any line. */
		if (ks_starts_with(entry, BYTE_ORDER_MARK))
			entry += strlen(BYTE_ORDER_MARK);
		entry = ks_text_trim(entry);
		if (*entry)
			return entry;
	}
	return NULL;
}

char *ks_list_tidy(const char *text, struct ks_arena *arena)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);
	KS_SCOPED(ks_buf) tidy = { 0 };

	for (char *rest = copy, *entry; (entry = next_entry(&rest, ",\r\n"));)
		ks_buf_format(&tidy, "%s%s", tidy.len ? "," : "", entry);
	return ks_arena_strdup(arena, ks_buf_text(&tidy));
}

static int add_lines(const char *path, struct ks_strings *names, struct ks_option_set *set,
		     struct ks_error *err)
{
	KS_SCOPED(ks_buf) text = { 0 };

	ks_inputs_add(&set->inputs, path);
	KS_TRY(ks_read_file(path, MAX_FILE_BYTES, &text, err));
	if (memchr(text.items, 0, text.len))
		return ks_fail(
			err, -EILSEQ,
			"%s holds NUL bytes, as UTF-16 does; save it as UTF-8, with one name "
			"on each line",
			path);
	for (char *rest = ks_buf_text(&text), *line; (line = next_entry(&rest, "\r\n"));)
		KS_VEC_PUSH(names, ks_arena_strdup(&set->arena, line));
	return 0;
}

int ks_list_add_names(const char *text, struct ks_strings *names, struct ks_option_set *set,
		      struct ks_error *err)
{
	for (char *rest = ks_arena_strdup(&set->arena, text), *entry;
	     (entry = next_entry(&rest, ",\r\n"));) {
		if (ks_starts_with(entry, FILE_PREFIX))
			KS_TRY(add_lines(entry + strlen(FILE_PREFIX), names, set, err));
		else
			KS_VEC_PUSH(names, entry);
	}
	/* An empty list would mean that the option was not given, and so choose everything. */
	if (!names->len)
		KS_VEC_PUSH(names, "");
	return 0;
}
