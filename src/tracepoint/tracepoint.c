#include "tracepoint/tracepoint.h"

#include <ctype.h>

#include "base/text.h"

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

/* Lets ks_field_u64() read a number of any size with one load and a shift, without branching. */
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
		/* The print format comes last, and may span lines. */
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
