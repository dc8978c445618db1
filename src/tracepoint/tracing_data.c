/* tracing_data.c - reads, writes and merges the TRACING_DATA feature, which holds the formats. */
#include <inttypes.h>

#include "tracepoint/tracepoint.h"

#define ID_LABEL "\nID: "

static const uint8_t tracing_magic[] = { 0x17, 0x08, 0x44, 't', 'r', 'a', 'c', 'i', 'n', 'g' };

static void parse_system(struct ks_tracepoints *set, struct ks_cursor *cur, const char *system)
{
	/* Each format keeps a copy of its system's name. */
	if (strlen(system) > 255)
		ks_cursor_give_up(cur);
	for (size_t left = ks_cursor_bound(cur, ks_cursor_u32(cur), 8); left; left--) {
		struct ks_cursor text = ks_cursor_part(cur, ks_cursor_u64(cur));

		if (cur->failed)
			return;
		ks_tracepoints_add(set, system, (struct ks_span){ text.data, text.len }, cur->swap);
	}
}

/* Reads up to the number of systems. The cursor has the byte order that @data states. */
static struct ks_cursor parse_head(struct ks_tracepoints *set, struct ks_span data)
{
	struct ks_cursor cur = ks_cursor_over(data.data, data.len, false);

	ks_cursor_bytes(&cur, sizeof(tracing_magic));
	ks_cursor_string(&cur); /* version */
	cur.swap = !!ks_cursor_u8(&cur) != KS_HOST_IS_BIG_ENDIAN;
	set->long_size = ks_cursor_u8(&cur);
	set->page_size = ks_cursor_u32(&cur);
	for (int i = 0; i < 2; i++) { /* header_page, header_event */
		ks_cursor_string(&cur);
		ks_cursor_bytes(&cur, ks_cursor_u64(&cur));
	}
	parse_system(set, &cur, "ftrace");
	return cur;
}

int ks_tracepoints_parse(struct ks_tracepoints *set, struct ks_span data, struct ks_error *err)
{
	if (data.len < sizeof(tracing_magic) ||
	    memcmp(data.data, tracing_magic, sizeof(tracing_magic)) != 0)
		return ks_fail(err, -EBADMSG, "the tracepoint formats lack their signature");

	struct ks_cursor cur = parse_head(set, data);

	for (size_t left = ks_cursor_bound(&cur, ks_cursor_u32(&cur), 5); left; left--)
		parse_system(set, &cur, ks_cursor_string(&cur));
	return ks_cursor_check(&cur, "the list of tracepoint formats", err);
}

static void put_sized(struct ks_buf *out, const char *text)
{
	ks_buf_u64(out, strlen(text));
	ks_buf_put(out, text, strlen(text));
}

void ks_tracing_data_encode(struct ks_buf *out, const struct ks_format_text *formats, size_t count,
			    const char *header_page, const char *header_event, uint32_t page_size)
{
	ks_buf_put(out, tracing_magic, sizeof(tracing_magic));
	ks_buf_string(out, "0.6");
	ks_buf_u8(out, out->swap != KS_HOST_IS_BIG_ENDIAN);
	ks_buf_u8(out, sizeof(long));
	ks_buf_u32(out, page_size);
	ks_buf_string(out, "header_page");
	put_sized(out, header_page);
	ks_buf_string(out, "header_event");
	put_sized(out, header_event);
	ks_buf_u32(out, 0); /* formats of ftrace itself */

	/* A system may be listed any number of times. */
	ks_buf_u32(out, (uint32_t)count);
	for (size_t i = 0; i < count; i++) {
		ks_buf_string(out, formats[i].system);
		ks_buf_u32(out, 1);
		put_sized(out, formats[i].text);
	}
	ks_buf_u32(out, 0); /* kallsyms */
	ks_buf_u32(out, 0); /* printk formats */
	ks_buf_u64(out, 0); /* saved command lines */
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
	KS_SCOPED(ks_tracepoints) unused = { 0 };
	struct ks_cursor kept = parse_head(&unused, first), added = parse_head(&unused, second);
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
