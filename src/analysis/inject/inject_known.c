/* inject_known.c - the list that --known-build-ids gives. */
#include "analysis/inject/inject_ids.h"
#include "base/file.h"
#include "base/text.h"

#define FILE_PREFIX "file://"
#define MAX_LIST_BYTES ((size_t)64 << 20)

void ks_known_ids_fini(struct ks_known_ids *known)
{
	KS_VEC_FOR_EACH(item, known)
		free(item->path);
	free(known->items);
}

static int parse_item(struct ks_known_ids *known, const char *item, struct ks_error *err)
{
	const char *hex = item + strspn(item, " ");
	size_t digits = strspn(hex, "0123456789abcdefABCDEF");
	const char *path = hex + digits + strspn(hex + digits, " ");
	struct ks_build_id id = { .len = (uint8_t)(digits / 2) };

	if (!*hex)
		return 0;
	if (!digits || digits % 2 || digits / 2 > sizeof(id.bytes) || hex[digits] != ' ' || !*path)
		return ks_fail(err, -EINVAL,
			       "'%s' is not a build-id of up to 40 hex digits, a space and a path",
			       item);
	for (size_t i = 0; i < id.len; i++)
		id.bytes[i] = (uint8_t)strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	KS_VEC_PUSH(known, (struct ks_known_id){ id, ks_strdup(path) });
	return 0;
}

static int parse_file(struct ks_known_ids *known, const char *path, struct ks_error *err)
{
	KS_SCOPED(ks_buf) text = { 0 };

	KS_TRY(ks_read_file(path, MAX_LIST_BYTES, &text, err));
	for (char *rest = ks_buf_text(&text), *line; (line = strsep(&rest, "\n"));)
		KS_TRY(parse_item(known, line, err));
	return 0;
}

int ks_known_ids_parse(struct ks_known_ids *known, const char *text, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);

	for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
		if (ks_starts_with(item, FILE_PREFIX))
			KS_TRY(parse_file(known, item + strlen(FILE_PREFIX), err));
		else
			KS_TRY(parse_item(known, item, err));
	}
	return 0;
}
