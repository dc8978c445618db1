#include "tracepoint/tracepoint.h"

#include <ctype.h>

#include "base/text.h"

static const uint8_t tracing_magic[] = { 0x17, 0x08, 0x44, 't', 'r', 'a', 'c', 'i', 'n', 'g' };

void ks_tracepoints_fini(struct ks_tracepoints *set)
{
	ks_map_fini(&set->by_id);
	ks_arena_fini(&set->arena);
}

static char *skip_blanks(char *text)
{
	return text + strspn(text, " \t");
}

static uint32_t number_after(const char *line, const char *label)
{
	const char *at = strstr(line, label);

	return at ? (uint32_t)strtoul(at + strlen(label), NULL, 10) : 0;
}

/* @line is like "char comm[16]; offset:8; size:16; signed:0;", and is cut up in place. */
static bool parse_field(char *line, struct ks_field *field)
{
	char *declaration = strsep(&line, ";");

	if (!line)
		return false;
	field->offset = number_after(line, "offset:");
	field->size = number_after(line, "size:");
	field->is_signed = number_after(line, "signed:");

	char *bracket = strrchr(declaration, '[');

	if (bracket && ks_ends_with(declaration, "]")) {
		*bracket = '\0';
		field->kind = KS_FIELD_ARRAY;
	}
	if (ks_starts_with(declaration, "__data_loc"))
		field->kind = KS_FIELD_DATA_LOC;
	else if (ks_starts_with(declaration, "__rel_loc"))
		field->kind = KS_FIELD_REL_LOC;

	char *name = declaration + strlen(declaration);

	while (name > declaration && (isalnum((unsigned char)name[-1]) || name[-1] == '_'))
		name--;
	if (name == declaration || !*name)
		return false;
	name[-1] = '\0';
	field->name = name;
	field->type = declaration;
	return true;
}

/* One load and a shift then read a number of any size, with no branch on that size. */
static void find_word(struct ks_field *field)
{
	uint64_t end = (uint64_t)field->offset + field->size;
	bool is_number =
		field->size == 1 || field->size == 2 || field->size == 4 || field->size == 8;

	if (!is_number || field->swap != KS_HOST_IS_BIG_ENDIAN || end < 8 || end > UINT32_MAX)
		return;
	field->word_end = (uint32_t)end;
	field->word_shift = (uint8_t)(64 - 8 * field->size);
}

const struct ks_tracepoint *ks_tracepoints_add(struct ks_tracepoints *set, const char *system,
					       struct ks_span text, bool swap)
{
	struct ks_tracepoint found = { .print_format = "" };
	KS_VEC(struct ks_field) fields = { 0 };
	char *rest = ks_arena_copy(&set->arena, text.data, text.len);
	bool has_id = false;

	while (rest) {
		/* It comes last, and may span lines. */
		if (ks_starts_with(rest, "print fmt:")) {
			found.print_format = skip_blanks(rest + strlen("print fmt:"));
			break;
		}

		char *line = skip_blanks(strsep(&rest, "\n"));
		const char *label = strsep(&line, ":");
		struct ks_field field = { .swap = swap };

		if (!line)
			continue;
		line = skip_blanks(line);
		if (!strcmp(label, "name"))
			found.name = line;
		else if (!strcmp(label, "ID"))
			has_id = ks_parse_u64(line, 10, &found.id);
		else if (ks_starts_with(label, "field") && parse_field(line, &field))
			KS_VEC_PUSH(&fields, field);
	}
	KS_VEC_FOR_EACH(field, &fields)
		find_word(field);
	found.system = ks_arena_strdup(&set->arena, system);
	found.fields = ks_arena_copy(&set->arena, fields.items, fields.len * sizeof(*fields.items));
	found.field_count = fields.len;
	free(fields.items);
	if (!found.name || !has_id)
		return NULL;

	struct ks_tracepoint *tracepoint = ks_arena_copy(&set->arena, &found, sizeof(found));

	ks_map_put(&set->by_id, found.id, tracepoint);
	return tracepoint;
}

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

int ks_tracepoints_parse(struct ks_tracepoints *set, struct ks_span data, struct ks_error *err)
{
	struct ks_cursor cur = ks_cursor_over(data.data, data.len, false);
	const uint8_t *magic = ks_cursor_bytes(&cur, sizeof(tracing_magic));

	if (!magic || memcmp(magic, tracing_magic, sizeof(tracing_magic)) != 0)
		return ks_fail(err, -EBADMSG, "the tracepoint formats lack their signature");

	ks_cursor_string(&cur); /* version */
	cur.swap = !!ks_cursor_u8(&cur) != KS_HOST_IS_BIG_ENDIAN;
	set->long_size = ks_cursor_u8(&cur);
	set->page_size = ks_cursor_u32(&cur);
	for (int i = 0; i < 2; i++) { /* header_page, header_event */
		ks_cursor_string(&cur);
		ks_cursor_bytes(&cur, ks_cursor_u64(&cur));
	}
	parse_system(set, &cur, "ftrace");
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

struct ks_field ks_tracepoint_field(const struct ks_tracepoint *tracepoint, const char *name)
{
	for (size_t i = 0; tracepoint && i < tracepoint->field_count; i++)
		if (!strcmp(tracepoint->fields[i].name, name))
			return tracepoint->fields[i];
	return (struct ks_field){ 0 };
}

uint64_t ks_field_u64_slowly(const struct ks_field *field, struct ks_span raw)
{
	if ((uint64_t)field->offset + field->size > raw.len || !field->size)
		return 0;
	return ks_load_uint(raw.data + field->offset, field->size, field->swap);
}

struct ks_span ks_field_bytes(const struct ks_field *field, struct ks_span raw)
{
	uint64_t offset = field->offset, size = field->size;

	if (field->kind == KS_FIELD_DATA_LOC || field->kind == KS_FIELD_REL_LOC) {
		uint64_t locator = ks_field_u64(field, raw);

		offset = (locator & 0xffff) + (field->kind == KS_FIELD_REL_LOC ? offset + size : 0);
		size = locator >> 16 & 0xffff;
	}
	if (!size || offset + size > raw.len)
		return (struct ks_span){ (const uint8_t *)"", 0 };
	return (struct ks_span){ raw.data + offset, size };
}
