/* inject_known.c - parses the list of --known-build-ids. */
#include "analysis/inject/inject_ids.h"
#include "base/text.h"

void ks_known_ids_fini(struct ks_known_ids *known)
{
	KS_VEC_FOR_EACH(item, known)
		free(item->path);
	free(known->items);
}

int ks_known_ids_add(struct ks_known_ids *known, const char *item, struct ks_error *err)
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
