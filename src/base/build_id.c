#include "base/build_id.h"

#include <elf.h>
#include <stdio.h>

#include "base/cursor.h"

struct ks_build_id ks_build_id_of(const uint8_t *bytes, size_t len)
{
	struct ks_build_id id = { .len = bytes ? (uint8_t)KS_MIN(len, KS_BUILD_ID_MAX_BYTES) : 0 };

	if (id.len)
		memcpy(id.bytes, bytes, id.len);
	return id;
}

static struct ks_build_id search_notes(struct ks_cursor cur)
{
	while (ks_cursor_left(&cur)) {
		uint64_t name_size = ks_cursor_u32(&cur);
		uint64_t size = ks_cursor_u32(&cur);
		uint32_t type = ks_cursor_u32(&cur);
		const uint8_t *name = ks_cursor_bytes(&cur, KS_ALIGN_UP(name_size, 4));
		const uint8_t *content = ks_cursor_bytes(&cur, KS_ALIGN_UP(size, 4));

		if (!cur.failed && name && type == NT_GNU_BUILD_ID && name_size == 4 &&
		    !memcmp(name, "GNU", 4))
			return ks_build_id_of(content, size);
	}
	return (struct ks_build_id){ 0 };
}

struct ks_build_id ks_build_id_from_notes(struct ks_span notes)
{
	struct ks_build_id id = search_notes(ks_cursor_over(notes.data, notes.len, false));

	return id.len ? id : search_notes(ks_cursor_over(notes.data, notes.len, true));
}

struct ks_build_id_text ks_build_id_hex(const struct ks_build_id *id)
{
	struct ks_build_id_text hex = { "" };

	for (size_t i = 0; i < id->len; i++)
		snprintf(hex.text + 2 * i, 3, "%02x", id->bytes[i]);
	return hex;
}
