#include "output/text.h"

#include <inttypes.h>

#include "base/text.h"
#include "output/fit.h"
#include "output/tree.h"

/* One long name should not push every other row's last columns off the screen. */
#define MAX_PADDED_WIDTH 60
#define BAR_WIDTH 20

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
	if (!cell->known || column->type == KS_TABLE || column->type == KS_TREE)
		return ks_text_printable(out, column->if_unknown ?: "-");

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
		ks_buf_format(out, column->with_sign ? "%+6.2f%%" : "%6.2f%%", cell->real);
		break;
	case KS_REAL:
		ks_buf_format(out, "%.*f", column->decimals ?: 2, cell->real);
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

/* A column that is shown. Neighbouring rows often agree, so it keeps its latest cell's text. */
struct shown_column {
	const struct ks_column *column;
	size_t index, width;
	const struct ks_cell *cell; /* NULL: the title */
	struct ks_buf text;
	size_t text_width;
};

struct shown_columns {
	struct shown_column *items;
	size_t len, cap;
};

static void shown_columns_fini(struct shown_columns *columns)
{
	KS_VEC_FOR_EACH(shown, columns)
		ks_buf_fini(&shown->text);
	free(columns->items);
}

/* Formats the column's cell of @row, or its title if @row is NULL. */
static void load_cell(struct shown_column *shown, const struct ks_cell *row)
{
	const struct ks_cell *cell = row ? &row[shown->index] : NULL;

	if (cell && shown->cell && cell->known == shown->cell->known &&
	    cell->number == shown->cell->number)
		return;
	shown->cell = cell;
	shown->text.len = 0;
	shown->text_width =
		ks_text_width(cell ? ks_format_cell(&shown->text, shown->column, cell)
				   : ks_text_printable(&shown->text, shown->column->title));
}

static void lay_out(struct shown_columns *columns, const struct ks_table *table)
{
	KS_VEC_FOR_EACH(column, &table->columns)
		if (ks_column_is_shown(column))
			KS_VEC_PUSH(
				columns,
				(struct shown_column){
					column, .index = (size_t)(column - table->columns.items) });
	for (size_t at = 0; at <= table->rows.len; at++) {
		KS_VEC_FOR_EACH(shown, columns) {
			load_cell(shown, at ? table->rows.items[at - 1] : NULL);
			shown->width =
				KS_MAX(shown->width, KS_MIN(shown->text_width, MAX_PADDED_WIDTH));
		}
	}
}

size_t *ks_table_widths(const struct ks_table *table)
{
	size_t *widths = ks_calloc(table->columns.len, sizeof(*widths));
	KS_SCOPED(shown_columns) columns = { 0 };

	lay_out(&columns, table);
	KS_VEC_FOR_EACH(shown, &columns)
		widths[shown->index] = shown->width;
	return widths;
}

static bool would_wrap_asked_for(const struct shown_columns *columns, size_t room)
{
	size_t start = 0;

	KS_VEC_FOR_EACH(shown, columns) {
		if (shown->column->priority == KS_ASKED_FOR && start + shown->width > room)
			return true;
		start += shown->width + KS_COLUMN_GAP;
	}
	return false;
}

/*
 * Leaves out other columns where that keeps those that were asked for on the terminal's line, and
 * lists their titles in @left_out. Printed text cannot be scrolled, so no name is cut.
 */
static void fit_terminal(struct shown_columns *columns, const struct ks_table *table, size_t width,
			 struct ks_buf *left_out)
{
	size_t room = width - KS_MIN(width, table->titles_as_comment ? 2 : 0), kept = 0;

	if (!width || table->separator || !would_wrap_asked_for(columns, room))
		return;

	KS_AUTO_FREE size_t *widths = ks_calloc(table->columns.len, sizeof(*widths));

	KS_VEC_FOR_EACH(shown, columns)
		widths[shown->index] = shown->width;
	ks_fit_columns(table, (struct ks_fit){ room, .sorted_by = -1 }, widths);
	KS_VEC_FOR_EACH(shown, columns) {
		const char *title = shown->column->title;

		if (widths[shown->index] || !shown->width) {
			columns->items[kept++] = *shown;
			continue;
		}
		ks_buf_format(left_out, "%s%s", left_out->len ? ", " : "", *title ? title : "+-");
		ks_buf_fini(&shown->text);
	}
	columns->len = kept;
}

static void format_padded(struct ks_buf *line, struct shown_columns *columns,
			  const struct ks_cell *row)
{
	size_t owed = 0; /* blanks, written only if something follows them */

	KS_VEC_FOR_EACH(shown, columns) {
		load_cell(shown, row);

		size_t padding = shown->width - KS_MIN(shown->width, shown->text_width);
		bool to_the_left = shown->column->type == KS_TEXT;

		owed += to_the_left ? 0 : padding;
		if (shown->text.len) {
			uint8_t *room = ks_buf_zeroes(line, owed + shown->text.len);

			memset(room, ' ', owed);
			memcpy(room + owed, shown->text.items, shown->text.len);
			owed = 0;
		}
		owed += KS_COLUMN_GAP + (to_the_left ? padding : 0);
	}
}

/* As in perf, a dot stands in for a separator that is part of a name. */
static void format_separated(struct ks_buf *line, struct shown_columns *columns,
			     const struct ks_cell *row, const char *separator)
{
	KS_VEC_FOR_EACH(shown, columns) {
		load_cell(shown, row);

		const char *text = ks_buf_text(&shown->text), *found;

		if (shown != columns->items)
			ks_buf_put(line, separator, strlen(separator));
		text += shown->column->type == KS_TEXT ? 0 : strspn(text, " ");
		for (; *separator && (found = strstr(text, separator));
		     text = found + strlen(separator))
			ks_buf_format(line, "%.*s.", (int)(found - text), text);
		ks_buf_put(line, text, strlen(text));
	}
}

static void format_row(struct ks_buf *line, const struct ks_table *table,
		       struct shown_columns *columns, const struct ks_cell *row)
{
	line->len = 0;
	if (table->titles_as_comment && (!row || !table->separator))
		ks_buf_put(line, row ? "  " : "# ", 2);
	if (table->separator)
		format_separated(line, columns, row, table->separator);
	else
		format_padded(line, columns, row);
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

int ks_table_tree_column(const struct ks_table *table)
{
	for (size_t i = 0; i < table->columns.len; i++)
		if (table->columns.items[i].type == KS_TREE && table->columns.items[i].title)
			return (int)i;
	return -1;
}

static void put_legend(FILE *out, const struct ks_bar *bar)
{
	for (size_t i = 0; bar && i < bar->count; i++)
		fprintf(out, "%c %s%s", bar->parts[i].letter, bar->parts[i].title,
			i + 1 < bar->count ? "   " : "\n");
}

static void put_table(FILE *out, const struct ks_table *table, const struct ks_text_style *style)
{
	KS_SCOPED(shown_columns) columns = { 0 };
	KS_SCOPED(ks_buf) line = { 0 };
	KS_SCOPED(ks_buf) left_out = { 0 };
	int trees = ks_table_tree_column(table);

	lay_out(&columns, table);
	fit_terminal(&columns, table, style->width, &left_out);
	if (table->heading)
		fprintf(out, "%s\n", ks_text_printable(&line, table->heading));
	format_row(&line, table, &columns, NULL);
	if (line.len)
		fprintf(out, style->colour ? "\033[1m%s\033[0m\n" : "%s\n", ks_buf_text(&line));
	KS_VEC_FOR_EACH(row, &table->rows) {
		format_row(&line, table, &columns, *row);
		ks_buf_u8(&line, '\n');
		fwrite_unlocked(line.items, 1, line.len, out);
		if (trees >= 0 && (*row)[trees].known)
			ks_render_tree(out, (*row)[trees].tree);
	}
	put_legend(out, ks_table_first_bar(table));
	if (left_out.len)
		fprintf(out, "No room for %s; pipe the output to `less -S` to see them.\n",
			ks_buf_text(&left_out));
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
	if (start_block(out, result->findings.len, &started)) {
		fputs(style->colour ? "\033[1mFindings\033[0m\n" : "Findings\n", out);
		put_lines(out, &result->findings);
	}
}
