#include "machine/model/vm_match.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/text.h"

#define HEX_DIGITS "0123456789abcdef"

static bool parse_uuid(const char *text, char out[static KS_UUID_CHARS + 1])
{
	for (size_t at = 0; at < KS_UUID_CHARS; at++) {
		if (at == 8 || at == 13 || at == 18 || at == 23) {
			out[at] = '-';
			text += *text == '-';
		} else if (isxdigit((unsigned char)*text)) {
			out[at] = (char)tolower((unsigned char)*text++);
		} else {
			return false;
		}
	}
	out[KS_UUID_CHARS] = '\0';
	/* VMMs report the nil UUID for a VM that has none. */
	return !*text && out[strspn(out, "0-")];
}

struct ks_vm_aliases ks_vm_aliases_of(const char *uuid, const char *id)
{
	struct ks_vm_aliases aliases = { 0 };

	if (uuid && !parse_uuid(uuid, aliases.uuid))
		memset(aliases.uuid, 0, sizeof(aliases.uuid));
	if (id && strlen(id) < sizeof(aliases.id) && !id[strspn(id, HEX_DIGITS)])
		memcpy(aliases.id, id, strlen(id));
	return aliases;
}

const char *ks_container_id_in(const char *name)
{
	size_t len = strlen(name);

	if (len < KS_CONTAINER_ID_DIGITS)
		return NULL;

	const char *id = name + len - KS_CONTAINER_ID_DIGITS;

	return id[strspn(id, HEX_DIGITS)] || (id > name && id[-1] != '-') ? NULL : id;
}

size_t ks_vm_short_name_len(const char *name)
{
	const char *id = ks_container_id_in(name);

	return id ? (size_t)(id - name) + KS_SHORT_ID_DIGITS : strlen(name);
}

/* Whether the first @len bytes of @text are @whole, or a short form of it. */
static bool stands_for(const char *text, size_t len, const char *whole)
{
	return len >= ks_vm_short_name_len(whole) && !strncmp(text, whole, len);
}

static bool is_pid(const char *text, int32_t pid)
{
	int32_t given;

	return ks_parse_s32(text, &given) && given == pid;
}

static bool is_alias(const char *text, const struct ks_vm_aliases *aliases)
{
	char uuid[KS_UUID_CHARS + 1];

	return (*aliases->id && stands_for(text, strlen(text), aliases->id)) ||
	       (parse_uuid(text, uuid) && !strcmp(uuid, aliases->uuid));
}

/* A pattern is never held against an alias, or 'db*' would take one VM in 256 by its UUID. */
bool ks_text_means_vm(const char *text, const char *name, int32_t pid,
		      const struct ks_vm_aliases *aliases)
{
	const char *colon = strrchr(text, ':');

	return ks_text_equals_trimmed(name, text) || stands_for(text, strlen(text), name) ||
	       is_pid(text, pid) ||
	       (colon && stands_for(text, (size_t)(colon - text), name) &&
		is_pid(colon + 1, pid)) ||
	       (aliases && is_alias(text, aliases)) ||
	       (strpbrk(text, "*?[") && !fnmatch(text, name, 0));
}
