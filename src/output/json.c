#include "output/json.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"

static json_t *from_table(const struct ks_table *table);

static json_t *from_text(const char *text)
{
	KS_SCOPED(ks_buf) valid = { 0 };

	return json_string_nocheck(ks_text_valid_utf8(&valid, text));
}

static json_t *from_texts(const struct ks_strings *texts)
{
	json_t *array = json_array();

	KS_VEC_FOR_EACH(text, texts)
		json_array_append_new(array, from_text(*text));
	return array;
}

static json_t *from_count(uint64_t count)
{
	return json_integer((json_int_t)KS_MIN(count, INT64_MAX));
}

static json_t *from_nodes(const struct ks_node *node)
{
	json_t *array = json_array();

	for (; node; node = node->next)
		json_array_append_new(array, json_pack("{s:o, s:o, s:o, s:o}", "name",
						       from_text(node->label), "samples",
						       from_count(node->samples), "period",
						       from_count(node->period), "next",
						       from_nodes(node->child)));
	return array;
}

static json_t *from_chain(const struct ks_node *node)
{
	json_t *array = json_array();

	for (; node; node = node->child)
		json_array_append_new(array, from_text(node->label));
	return array;
}

static json_t *from_cell(enum ks_type type, const struct ks_cell *cell)
{
	if (!cell->known)
		return json_null();

	switch (type) {
	case KS_TEXT:
		return from_text(cell->text);
	case KS_ID:
		return json_integer(cell->id);
	case KS_ADDRESS:
		return json_sprintf("0x%" PRIx64, cell->number);
	case KS_PERCENT:
	case KS_REAL:
		return json_real(cell->real) ?: json_null();
	case KS_BOOL:
		return json_boolean(cell->number);
	case KS_TABLE:
		return from_table(cell->table);
	case KS_TREE:
		return (cell->tree->shape == KS_TREE_STACK ? from_chain
							   : from_nodes)(cell->tree->first);
	default:
		return from_count(cell->number);
	}
}

static json_t *from_table(const struct ks_table *table)
{
	json_t *rows = json_array();

	KS_VEC_FOR_EACH(row, &table->rows) {
		json_t *object = json_object();

		for (size_t i = 0; i < table->columns.len; i++) {
			const struct ks_column *column = &table->columns.items[i];

			if (column->key)
				json_object_set_new_nocheck(object, column->key,
							    from_cell(column->type, &(*row)[i]));
		}
		json_array_append_new(rows, object);
	}
	return rows;
}

static json_t *place_section(json_t *document, const struct ks_section *section)
{
	if (section->placement == KS_AT_TOP)
		return document;

	json_t *object = json_object();

	if (section->placement == KS_AS_OBJECT) {
		json_object_set_new(document, section->key, object);
		return object;
	}
	if (!json_object_get(document, section->key))
		json_object_set_new(document, section->key, json_array());
	json_array_append_new(json_object_get(document, section->key), object);
	return object;
}

/* jansson escapes only the C0 controls, so all beyond ASCII is escaped, and DEL by us. */
static int put_escaping_del(const char *text, size_t size, void *out)
{
	for (const char *del; (del = memchr(text, 0x7f, size)); text = del + 1) {
		fwrite(text, 1, (size_t)(del - text), out);
		fputs("\\u007f", out);
		size -= (size_t)(del + 1 - text);
	}
	fwrite_unlocked(text, 1, size, out);
	return 0;
}

void ks_render_json(FILE *out, const struct ks_result *result, bool one_line)
{
	json_auto_t *document = json_pack("{s:i}", "schema", KS_JSON_SCHEMA);

	KS_VEC_FOR_EACH(section, &result->sections) {
		json_t *object = place_section(document, *section);

		KS_VEC_FOR_EACH(fact, &(*section)->facts)
			if (fact->column.key)
				json_object_set_new(object, fact->column.key,
						    from_cell(fact->column.type, &fact->cell));
		KS_VEC_FOR_EACH(table, &(*section)->tables)
			if ((*table)->key)
				json_object_set_new(object, (*table)->key, from_table(*table));
	}
	json_object_set_new(document, "findings", from_texts(&result->findings));
	json_object_set_new(document, "warnings", from_texts(&result->warnings));

	json_dump_callback(document, put_escaping_del, out,
			   JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10) |
				   (one_line ? JSON_COMPACT : JSON_INDENT(2)));
	fputc('\n', out);
}
