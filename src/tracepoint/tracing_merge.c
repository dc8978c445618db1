#include "tracepoint/tracing_merge.h"

#include <inttypes.h>

#include "base/cursor.h"

#define SIGNATURE_BYTES 10
#define ID_LABEL "\nID: "

static void skip_formats(struct ks_cursor *cur)
{
	for (size_t left = ks_cursor_bound(cur, ks_cursor_u32(cur), 8); left; left--)
		ks_cursor_bytes(cur, ks_cursor_u64(cur));
}

/* A cursor at the number of systems, in the byte order that @data states. */
static struct ks_cursor find_systems(struct ks_span data)
{
	struct ks_cursor cur = ks_cursor_over(data.data, data.len, false);

	ks_cursor_bytes(&cur, SIGNATURE_BYTES);
	ks_cursor_string(&cur); /* version */
	cur.swap = !!ks_cursor_u8(&cur) != KS_HOST_IS_BIG_ENDIAN;
	ks_cursor_bytes(&cur, 1 + 4); /* the sizes of a long and of a page */
	for (int i = 0; i < 2; i++) { /* header_page, header_event */
		ks_cursor_string(&cur);
		ks_cursor_bytes(&cur, ks_cursor_u64(&cur));
	}
	skip_formats(&cur); /* those of ftrace itself */
	return cur;
}

static void put_renumbered(struct ks_buf *out, struct ks_cursor format, uint64_t id_base)
{
	KS_AUTO_FREE char *text = ks_strndup((const char *)format.data, format.len);
	KS_SCOPED(ks_buf) changed = { 0 };
	char *label = strstr(text, ID_LABEL), *rest = text;

	if (label) {
		uint64_t id = strtoull(label + strlen(ID_LABEL), &rest, 10);

		ks_buf_put(&changed, text, (size_t)(label - text));
		ks_buf_format(&changed, ID_LABEL "%" PRIu64, id + id_base);
	}
	ks_buf_put(&changed, rest, strlen(rest));
	ks_buf_u64(out, changed.len);
	ks_buf_put(out, changed.items, changed.len);
}

static void put_system(struct ks_buf *out, struct ks_cursor *cur, uint64_t id_base)
{
	ks_buf_string(out, ks_cursor_string(cur));

	size_t count = ks_cursor_bound(cur, ks_cursor_u32(cur), 8);

	ks_buf_u32(out, (uint32_t)count);
	while (count--)
		put_renumbered(out, ks_cursor_part(cur, ks_cursor_u64(cur)), id_base);
}

int ks_tracing_data_merge(struct ks_buf *out, struct ks_span first, struct ks_span second,
			  uint64_t id_base, struct ks_error *err)
{
	struct ks_cursor kept = find_systems(first), added = find_systems(second);
	size_t added_count = ks_cursor_bound(&added, ks_cursor_u32(&added), 5);

	out->swap = kept.swap;
	ks_buf_put(out, first.data, kept.pos);
	/* A system may be listed any number of times. */
	ks_buf_u32(out, ks_cursor_u32(&kept) + (uint32_t)added_count);
	while (added_count--)
		put_system(out, &added, id_base);
	ks_buf_put(out, kept.data + kept.pos, ks_cursor_left(&kept));
	KS_TRY(ks_cursor_check(&kept, "the list of tracepoint formats", err));
	return ks_cursor_check(&added, "the list of tracepoint formats", err);
}
