#include "output/csv.h"

#include <inttypes.h>

#include "base/text.h"

static void put_text(FILE *out, const char *untrusted)
{
	KS_SCOPED(ks_buf) safe = { 0 };
	const char *text = ks_text_printable(&safe, untrusted);
	char first = text[strspn(text, " ")];
	bool quoted = strpbrk(text, ",;\"");

	fputs(quoted ? "\"" : "", out);
	/* A spreadsheet would run such a cell as a formula. */
	if (first && strchr("=+-@", first))
		fputc('\'', out);
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', out);
		fputc(*text, out);
	}
	fputs(quoted ? "\"" : "", out);
}

static void put_cell(FILE *out, enum ks_type type, const struct ks_cell *cell)
{
	if (!cell->known)
		return;
	if (type == KS_TEXT)
		put_text(out, cell->text);
	else if (type == KS_ID)
		fprintf(out, "%" PRId64, cell->id);
	else if (type == KS_ADDRESS)
		fprintf(out, "0x%" PRIx64, cell->number);
	else if (type == KS_PERCENT || type == KS_REAL)
		fprintf(out, "%.4f", cell->real);
	else if (type == KS_BOOL)
		fputs(cell->number ? "true" : "false", out);
	else
		fprintf(out, "%" PRIu64, cell->number);
}

/* Writes @row, or the line of keys if @row is NULL. */
static void put_line(FILE *out, const struct ks_section *section, const struct ks_table *table,
		     const struct ks_cell *row)
{
	const struct ks_fact *label = section->placement == KS_IN_LIST && section->facts.len
					      ? section->facts.items
					      : NULL;
	bool first = !label;

	if (label && row)
		put_cell(out, label->column.type, &label->cell);
	else if (label)
		put_text(out, label->column.key);

	for (size_t i = 0; i < table->columns.len; i++) {
		const struct ks_column *column = &table->columns.items[i];

		if (!column->key || column->type == KS_TABLE || column->type == KS_TREE)
			continue;
		fputs(first ? "" : ",", out);
		first = false;
		if (row)
			put_cell(out, column->type, &row[i]);
		else
			put_text(out, column->key);
	}
	fputc('\n', out);
}

void ks_render_csv(FILE *out, const struct ks_result *result)
{
	const char *main_key = NULL;

	KS_VEC_FOR_EACH(section, &result->sections) {
		KS_VEC_FOR_EACH(item, &(*section)->tables) {
			const struct ks_table *table = *item;

			if (!table->key || (main_key && strcmp(table->key, main_key) != 0))
				continue;
			if (!main_key)
				put_line(out, *section, table, NULL);
			main_key = table->key;
			KS_VEC_FOR_EACH(row, &table->rows)
				put_line(out, *section, table, *row);
		}
	}
}
