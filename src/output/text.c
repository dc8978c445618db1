#include "output/text.h"

#include <inttypes.h>

#include "base/text.h"

/* One long name should not push every other row's last columns off the screen. */
#define MAX_PADDED_WIDTH 60
#define BAR_WIDTH 40

/* Each part ends where the running sum does, so rounding never adds up. */
static void format_bar(struct ks_buf *out, const struct ks_bar *bar)
{
	double total = 0, sum = 0;
	size_t drawn = 0;

	for (size_t i = 0; i < bar->count; i++)
		total += (double)bar->amounts[i];
	ks_buf_u8(out, '[');
	for (size_t i = 0; i < bar->count && total > 0; i++) {
		sum += (double)bar->amounts[i];
		for (; (double)drawn + 0.5 <= BAR_WIDTH * sum / total; drawn++)
			ks_buf_u8(out, (uint8_t)bar->parts[i].letter);
	}
	ks_buf_format(out, "%*s]", (int)(BAR_WIDTH - drawn), "");
}

char *ks_format_cell(struct ks_buf *out, const struct ks_column *column, const struct ks_cell *cell)
{
	if (!cell->known || column->type == KS_TABLE) {
		ks_buf_u8(out, '-');
		return ks_buf_text(out);
	}

	if (column->before)
		ks_text_printable(out, column->before);
	switch (column->type) {
	case KS_TEXT:
		ks_text_printable(out, cell->text);
		break;
	case KS_ID:
		ks_buf_format(out, "%" PRId64, cell->id);
		break;
	case KS_NS:
		ks_buf_format(out, "%.2fus", (double)cell->number / 1e3);
		break;
	case KS_ADDRESS:
		ks_buf_format(out, "0x%" PRIx64, cell->number);
		break;
	case KS_PERCENT:
		ks_buf_format(out, "%6.2f%%", cell->real);
		break;
	case KS_REAL:
		ks_buf_format(out, "%.2f", cell->real);
		break;
	case KS_BAR:
		format_bar(out, cell->bar);
		break;
	case KS_BOOL:
		ks_buf_format(out, "%s", cell->number ? "yes" : "no");
		break;
	default:
		ks_buf_format(out, "%" PRIu64, cell->number);
	}
	return ks_text_printable(out, column->after ?: "");
}

static void put_lines(FILE *out, const struct ks_strings *lines)
{
	KS_VEC_FOR_EACH(line, lines) {
		KS_SCOPED(ks_buf) safe = { 0 };

		fprintf(out, "%s\n", ks_text_printable(&safe, *line));
	}
}

/* With no @row, the column's title. */
static const char *cell_text(struct ks_buf *scratch, const struct ks_table *table,
			     const struct ks_cell *row, size_t index)
{
	const struct ks_column *column = &table->columns.items[index];

	scratch->len = 0;
	return row ? ks_format_cell(scratch, column, &row[index])
		   : ks_text_printable(scratch, column->title);
}

static void put_row(FILE *out, const struct ks_table *table, const struct ks_cell *row,
		    const size_t *widths, struct ks_buf *scratch)
{
	size_t owed = 0; /* blanks, written only if something follows them */

	for (size_t i = 0; i < table->columns.len; i++) {
		const struct ks_column *column = &table->columns.items[i];

		if (!column->title)
			continue;

		const char *text = cell_text(scratch, table, row, i);
		size_t width = ks_text_width(text), padding = widths[i] - KS_MIN(widths[i], width);

		owed += column->type == KS_TEXT ? 0 : padding;
		if (*text) {
			fprintf(out, "%*s%s", (int)owed, "", text);
			owed = 0;
		}
		owed += 2 + (column->type == KS_TEXT ? padding : 0);
	}
}

const struct ks_bar *ks_table_first_bar(const struct ks_table *table)
{
	for (size_t i = 0; i < table->columns.len; i++)
		if (table->columns.items[i].type == KS_BAR)
			KS_VEC_FOR_EACH(row, &table->rows)
				if ((*row)[i].known)
					return (*row)[i].bar;
	return NULL;
}

static void put_legend(FILE *out, const struct ks_bar *bar)
{
	for (size_t i = 0; bar && i < bar->count; i++)
		fprintf(out, "%c %s%s", bar->parts[i].letter, bar->parts[i].title,
			i + 1 < bar->count ? "   " : "\n");
}

static void put_table(FILE *out, const struct ks_table *table, const struct ks_text_style *style)
{
	KS_AUTO_FREE size_t *widths = ks_calloc(table->columns.len, sizeof(*widths));
	KS_SCOPED(ks_buf) scratch = { 0 };

	for (size_t i = 0; i < table->columns.len; i++) {
		for (size_t at = 0; table->columns.items[i].title && at <= table->rows.len; at++) {
			const struct ks_cell *row = at ? table->rows.items[at - 1] : NULL;
			size_t width = ks_text_width(cell_text(&scratch, table, row, i));

			widths[i] = KS_MAX(widths[i], KS_MIN(width, MAX_PADDED_WIDTH));
		}
	}

	scratch.len = 0;
	if (table->heading)
		fprintf(out, "%s\n", ks_text_printable(&scratch, table->heading));
	fputs(style->colour ? "\033[1m" : "", out);
	put_row(out, table, NULL, widths, &scratch);
	fputs(style->colour ? "\033[0m\n" : "\n", out);
	KS_VEC_FOR_EACH(row, &table->rows) {
		put_row(out, table, *row, widths, &scratch);
		fputc('\n', out);
	}
	put_legend(out, ks_table_first_bar(table));
}

static size_t widest_title(const struct ks_section *section)
{
	size_t width = 0;

	KS_VEC_FOR_EACH(fact, &section->facts)
		if (fact->column.title)
			width = KS_MAX(width, strlen(fact->column.title));
	return width;
}

static void put_facts(FILE *out, const struct ks_section *section, size_t width)
{
	KS_VEC_FOR_EACH(fact, &section->facts) {
		KS_SCOPED(ks_buf) value = { 0 };
		const char *title = fact->column.title;

		if (title)
			fprintf(out, "%s:%*s %s\n", title, (int)(width - strlen(title)), "",
				ks_format_cell(&value, &fact->column, &fact->cell));
	}
}

/* Blocks stand one blank line apart. Returns @wanted. */
static bool start_block(FILE *out, bool wanted, bool *started)
{
	if (wanted && *started)
		fputc('\n', out);
	*started |= wanted;
	return wanted;
}

void ks_render_text(FILE *out, const struct ks_result *result, const struct ks_text_style *style)
{
	bool started = false;

	KS_VEC_FOR_EACH(item, &result->sections) {
		const struct ks_section *section = *item;
		size_t title_width = widest_title(section);

		if (start_block(out, section->heading.len, &started))
			put_lines(out, &section->heading);
		if (start_block(out, title_width, &started))
			put_facts(out, section, title_width);
		KS_VEC_FOR_EACH(table, &section->tables)
			if (start_block(out, !(*table)->not_in_text && (*table)->rows.len,
					&started))
				put_table(out, *table, style);
		if (start_block(out, section->footer.len, &started))
			put_lines(out, &section->footer);
	}
}
