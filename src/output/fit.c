#include "output/fit.h"

/* Text is cut to these widths before any ordinary column is left out. */
#define AMPLE_TEXT 24
#define AMPLE_MAIN_TEXT 32
/* It is cut to this before a column that names the rows is left out. */
#define NARROW_TEXT 10
/* It is cut to this so that the columns that were asked for all show. */
#define NARROWEST_TEXT 4

struct fitter {
	const struct ks_column *columns;
	size_t *widths;
	size_t count, total, room;
	int sorted_by, first_measure, last_shown, last_asked_for;
};

static bool is_asked_for(const struct fitter *fitter, size_t index)
{
	return fitter->columns[index].priority == KS_ASKED_FOR || (int)index == fitter->sorted_by;
}

static bool is_minor(const struct fitter *fitter, size_t index)
{
	return fitter->columns[index].priority == KS_MINOR;
}

/* Numbers mean nothing without the names of their rows, and names little without one number. */
static bool is_further_measure(const struct fitter *fitter, size_t index)
{
	return !ks_column_names_row(&fitter->columns[index]) && (int)index != fitter->first_measure;
}

static bool displaces_asked_for(const struct fitter *fitter, size_t index)
{
	return (int)index < fitter->last_asked_for;
}

/* Leaves out such columns, from the right, until the table fits. */
static void leave_out(struct fitter *fitter, bool (*may_go)(const struct fitter *, size_t))
{
	for (size_t i = fitter->count; i-- && fitter->total > fitter->room;) {
		if (!fitter->widths[i] || is_asked_for(fitter, i) || !may_go(fitter, i))
			continue;
		fitter->total -= fitter->widths[i] + KS_COLUMN_GAP;
		fitter->widths[i] = 0;
	}
}

/* Narrows the widest text. Text that was asked for, or that ends the row, keeps @least_main. */
static void cut_text(struct fitter *fitter, size_t least, size_t least_main)
{
	for (; fitter->total > fitter->room; fitter->total--) {
		size_t *widest = NULL;

		for (size_t i = 0; i < fitter->count; i++) {
			bool is_main = is_asked_for(fitter, i) || (int)i == fitter->last_shown;

			if (fitter->columns[i].type == KS_TEXT &&
			    fitter->widths[i] > (is_main ? least_main : least) &&
			    (!widest || fitter->widths[i] > *widest))
				widest = &fitter->widths[i];
		}
		if (!widest)
			return;
		--*widest;
	}
}

/* Leaving out a column may free more room than was needed. The narrowest text gets it first. */
static void share_spare_room(struct fitter *fitter, const size_t *whole)
{
	for (; fitter->total < fitter->room; fitter->total++) {
		size_t *narrowest = NULL;

		for (size_t i = 0; i < fitter->count; i++)
			if (fitter->widths[i] && fitter->widths[i] < whole[i] &&
			    (!narrowest || fitter->widths[i] < *narrowest))
				narrowest = &fitter->widths[i];
		if (!narrowest)
			return;
		++*narrowest;
	}
}

static void survey(struct fitter *fitter)
{
	fitter->first_measure = fitter->last_shown = fitter->last_asked_for = -1;
	for (size_t i = 0; i < fitter->count; i++) {
		if (!fitter->widths[i])
			continue;
		fitter->total += fitter->widths[i] + KS_COLUMN_GAP;
		fitter->last_shown = (int)i;
		if (is_asked_for(fitter, i))
			fitter->last_asked_for = (int)i;
		if (fitter->first_measure < 0 && !ks_column_names_row(&fitter->columns[i]))
			fitter->first_measure = (int)i;
	}
}

void ks_fit_columns(const struct ks_table *table, struct ks_fit fit, size_t *widths)
{
	/* The total has a gap after the last column too. */
	struct fitter fitter = { table->columns.items, widths, table->columns.len,
				 .room = fit.room + KS_COLUMN_GAP, .sorted_by = fit.sorted_by };
	KS_AUTO_FREE size_t *whole = ks_memdup(widths, fitter.count * sizeof(*widths));

	survey(&fitter);
	leave_out(&fitter, is_minor);
	if (fit.cuts_text)
		cut_text(&fitter, AMPLE_TEXT, AMPLE_MAIN_TEXT);
	leave_out(&fitter, is_further_measure);
	if (!fit.cuts_text)
		return;
	cut_text(&fitter, NARROW_TEXT, AMPLE_MAIN_TEXT);
	cut_text(&fitter, NARROW_TEXT, NARROW_TEXT);
	leave_out(&fitter, displaces_asked_for);
	if (fitter.last_asked_for >= 0)
		cut_text(&fitter, NARROWEST_TEXT, NARROWEST_TEXT);
	share_spare_room(&fitter, whole);
}
