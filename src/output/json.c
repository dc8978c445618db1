#include "output/json.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"

#define INDENT 2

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

static json_t *from_row(const struct ks_table *table, const struct ks_cell *row)
{
	json_t *object = json_object();

	for (size_t i = 0; i < table->columns.len; i++) {
		const struct ks_column *column = &table->columns.items[i];

		if (column->key)
			json_object_set_new_nocheck(object, column->key,
						    from_cell(column->type, &row[i]));
	}
	return object;
}

static json_t *from_table(const struct ks_table *table)
{
	json_t *rows = json_array();

	KS_VEC_FOR_EACH(row, &table->rows)
		json_array_append_new(rows, from_row(table, *row));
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

/*
 * jansson's values take many times the memory of cells. So the document has an empty array in place
 * of each table, whose rows are converted one at a time as they are written.
 */
struct writer {
	FILE *out;
	bool one_line;
	int depth;
	struct ks_map tables; /* by the address of that array */
	json_t *placeholders; /* keeps those addresses from being reused */
};

static void start_line(const struct writer *writer)
{
	if (writer->one_line)
		return;
	fputc_unlocked('\n', writer->out);
	for (int i = 0; i < INDENT * writer->depth; i++)
		fputc_unlocked(' ', writer->out);
}

/* jansson escapes only the C0 controls, so all beyond ASCII is escaped, and DEL by us. */
static int put_dumped(const char *text, size_t size, void *context)
{
	const struct writer *writer = context;

	for (size_t i = 0; i < size; i++) {
		if (text[i] == '\n')
			start_line(writer);
		else if (text[i] == 0x7f)
			fputs_unlocked("\\u007f", writer->out);
		else
			fputc_unlocked(text[i], writer->out);
	}
	return 0;
}

static void dump(struct writer *writer, const json_t *value)
{
	json_dump_callback(value, put_dumped, writer,
			   JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10) |
				   (writer->one_line ? JSON_COMPACT : JSON_INDENT(INDENT)));
}

/* Before the first item of an array or an object, this writes its opening @bracket. */
static void start_item(struct writer *writer, char bracket, size_t index)
{
	fputc_unlocked(index ? ',' : bracket, writer->out);
	writer->depth += !index;
	start_line(writer);
}

static void end_items(struct writer *writer, char bracket)
{
	writer->depth--;
	start_line(writer);
	fputc_unlocked(bracket, writer->out);
}

static void put_rows(struct writer *writer, const struct ks_table *table)
{
	for (size_t i = 0; i < table->rows.len; i++) {
		json_auto_t *row = from_row(table, table->rows.items[i]);

		start_item(writer, '[', i);
		dump(writer, row);
	}
	end_items(writer, ']');
}

static void put_value(struct writer *writer, json_t *value)
{
	const struct ks_table *table = ks_map_get(&writer->tables, (uintptr_t)value);

	if (table && table->rows.len) {
		put_rows(writer, table);
	} else if (json_array_size(value)) {
		for (size_t i = 0; i < json_array_size(value); i++) {
			start_item(writer, '[', i);
			put_value(writer, json_array_get(value, i));
		}
		end_items(writer, ']');
	} else if (json_object_size(value)) {
		size_t index = 0;

		for (void *at = json_object_iter(value); at;
		     at = json_object_iter_next(value, at)) {
			json_auto_t *key = json_string_nocheck(json_object_iter_key(at));

			start_item(writer, '{', index++);
			dump(writer, key);
			fputs_unlocked(writer->one_line ? ":" : ": ", writer->out);
			put_value(writer, json_object_iter_value(at));
		}
		end_items(writer, '}');
	} else {
		dump(writer, value);
	}
}

static json_t *placeholder_for(struct writer *writer, struct ks_table *table)
{
	json_t *array = json_array();

	json_array_append(writer->placeholders, array);
	ks_map_put(&writer->tables, (uintptr_t)array, table);
	return array;
}

void ks_render_json(FILE *out, const struct ks_result *result, bool one_line)
{
	json_auto_t *document = json_pack("{s:i}", "schema", KS_JSON_SCHEMA);
	json_auto_t *placeholders = json_array();
	struct writer writer = { out, one_line, .placeholders = placeholders };

	KS_VEC_FOR_EACH(section, &result->sections) {
		json_t *object = place_section(document, *section);

		KS_VEC_FOR_EACH(fact, &(*section)->facts)
			if (fact->column.key)
				json_object_set_new(object, fact->column.key,
						    from_cell(fact->column.type, &fact->cell));
		KS_VEC_FOR_EACH(table, &(*section)->tables)
			if ((*table)->key)
				json_object_set_new(object, (*table)->key,
						    placeholder_for(&writer, *table));
	}
	json_object_set_new(document, "findings", from_texts(&result->findings));
	json_object_set_new(document, "warnings", from_texts(&result->warnings));

	put_value(&writer, document);
	fputc('\n', out);
	ks_map_fini(&writer.tables);
}
