#include "analysis/report.h"

#include <inttypes.h>

#define HOST_KEYS "comm,dso,sym"
#define VM_KEYS "vm," HOST_KEYS
#define MAX_COLUMNS 64

/* The columns before those of the sort keys. */
enum { COLUMN_PERCENT, COLUMN_SAMPLES, COLUMN_PERIOD, FIRST_KEY_COLUMN };

struct report {
	const struct ks_profile *profile;
	struct ks_session *session;
	struct ks_report_options options;
	struct ks_sort_keys keys;
	bool needs_names;
};

/* The rows of one event. */
struct sheet {
	struct ks_section *section;
	struct ks_table *table;
	struct ks_interner row_keys;
	uint64_t samples, period, unnamed;
};

int ks_report_details(const struct ks_report_options *options, unsigned int *details,
		      struct ks_error *err)
{
	struct ks_sort_keys keys = { 0 };
	int ret = ks_sort_keys_parse(options->sort ?: VM_KEYS, &keys, err);

	*details = 0;
	KS_VEC_FOR_EACH(key, &keys)
		*details |= (*key)->details;
	free(keys.items);
	return ret;
}

static bool shows(const struct report *report, const struct ks_profile_entry *entry)
{
	return entry->who->guest ? report->options.guest : report->options.host;
}

static void start_sheet(const struct report *report, struct sheet *sheet, struct ks_result *result)
{
	const struct ks_column columns[] = {
		[COLUMN_PERCENT] = { "percent", "Overhead", .type = KS_PERCENT },
		[COLUMN_SAMPLES] = { "samples", report->options.show_samples ? "Samples" : NULL,
				     .type = KS_COUNT },
		[COLUMN_PERIOD] = { "period", .type = KS_COUNT },
	};

	sheet->section = ks_result_add_section(result, KS_IN_LIST, "events");
	sheet->table = ks_section_add_table(sheet->section, "rows", columns, KS_ARRAY_LEN(columns));
	KS_VEC_FOR_EACH(key, &report->keys) {
		for (size_t i = 0; i < ks_sort_key_width(*key); i++) {
			struct ks_column column = (*key)->columns[i];

			/* Two sort keys may give the same field. */
			if (column.key && ks_table_find_column(sheet->table, column.key) >= 0)
				column.key = NULL;
			ks_table_add_column(sheet->table, column);
		}
	}
}

static void add_entry(const struct report *report, struct sheet *sheet,
		      const struct ks_profile_entry *entry)
{
	struct ks_machines *machines = report->session->machines;
	struct ks_named named = { entry->who, entry->who->mode, entry->place, { 0 } };
	struct ks_cell cells[MAX_COLUMNS] = { ks_real(0), ks_number(0), ks_number(0) };
	uint64_t identity[2 * MAX_COLUMNS];
	size_t count = FIRST_KEY_COLUMN;

	if (report->needs_names)
		named.name = ks_place_name(machines, entry->place);
	KS_VEC_FOR_EACH(key, &report->keys) {
		(*key)->fill(machines, &named, cells + count);
		count += ks_sort_key_width(*key);
	}
	for (size_t i = 0; i < count; i++) {
		identity[2 * i] = cells[i].known;
		identity[2 * i + 1] = cells[i].number;
	}

	uint32_t index = ks_intern(&sheet->row_keys, identity, 2 * count * sizeof(*identity));
	struct ks_cell *row = index < sheet->table->rows.len
				      ? sheet->table->rows.items[index]
				      : ks_table_add_row(sheet->table, cells);

	row[COLUMN_SAMPLES].number += entry->samples;
	row[COLUMN_PERIOD].number += entry->period;
	sheet->samples += entry->samples;
	sheet->period += entry->period;
	sheet->unnamed += named.name.symbol ? 0 : entry->samples;
}

static void finish_sheet(const struct report *report, struct sheet *sheet, const char *event)
{
	struct ks_section *section = sheet->section;

	KS_VEC_FOR_EACH(row, &sheet->table->rows)
		(*row)[COLUMN_PERCENT] = ks_percent((*row)[COLUMN_PERIOD].number, sheet->period);
	ks_table_sort(sheet->table, COLUMN_PERIOD, true);

	ks_section_fact(section, "name", NULL, KS_TEXT, ks_text(event));
	ks_section_fact(section, "samples", NULL, KS_COUNT, ks_number(sheet->samples));
	ks_section_fact(section, "period", NULL, KS_COUNT, ks_number(sheet->period));
	ks_section_fact(section, "unnamed_samples", NULL, KS_COUNT,
			report->needs_names ? ks_number(sheet->unnamed) : ks_unknown());
	ks_section_heading(section, "# Samples: %" PRIu64 " of event '%s'", sheet->samples, event);
	ks_section_heading(section, "# Event count (approx.): %" PRIu64, sheet->period);
	if (report->needs_names && sheet->unnamed)
		ks_section_heading(section, "# Samples with no name: %" PRIu64 " (-v says why)",
				   sheet->unnamed);
	ks_interner_fini(&sheet->row_keys);
}

static void fill_sheets(const struct report *report, struct ks_result *result)
{
	const struct ks_attrs *attrs = &report->session->header->attrs;
	KS_AUTO_FREE struct sheet *sheets = ks_calloc(attrs->list.len, sizeof(*sheets));

	KS_VEC_FOR_EACH(attr, &attrs->list)
		if (!ks_attr_is_dummy(*attr) || attrs->list.len == 1)
			start_sheet(report, &sheets[(*attr)->index], result);
	KS_VEC_FOR_EACH(entry, ks_profile_entries(report->profile)) {
		struct sheet *sheet = &sheets[entry->who->attr->index];

		if (!shows(report, entry))
			continue;
		if (!sheet->table)
			start_sheet(report, sheet, result);
		add_entry(report, sheet, entry);
	}
	KS_VEC_FOR_EACH(attr, &attrs->list)
		if (sheets[(*attr)->index].table)
			finish_sheet(report, &sheets[(*attr)->index], (*attr)->name);
}

/* Settles whose samples are shown, says so where that may surprise, and tells if a VM has any. */
static bool choose_sides(struct report *report)
{
	struct ks_report_options *options = &report->options;
	struct ks_notes *notes = report->session->notes;
	uint64_t host = 0, guest = 0;
	bool any_vm = false;

	KS_VEC_FOR_EACH(entry, ks_profile_entries(report->profile)) {
		*(entry->who->guest ? &guest : &host) += entry->samples;
		any_vm |= ks_who_vm(entry->who) != NULL;
	}

	if (!host && !guest) {
		ks_warn(notes,
			ks_recording_stats(report->session->recording)->records[PERF_RECORD_SAMPLE]
				? "no sample matches the selection; widen it"
				: "the recording holds no samples; record longer, or while a VM is "
				  "busy");
	} else if (!guest && options->host_if_no_guest) {
		ks_warn(notes, "no sample is a guest's, so these are the host's, as with --host");
		options->host = true;
	} else if (!guest && !options->host) {
		ks_warn(notes, "no sample is a guest's; add --host to see the host's %" PRIu64,
			host);
	} else if (!host && !options->guest) {
		ks_warn(notes, "no sample is the host's; add --guest to see the guests' %" PRIu64,
			guest);
	} else if (host && !options->host) {
		ks_detail(notes, "%" PRIu64 " samples of the host are left out; --host shows them",
			  host);
	}
	return any_vm;
}

int ks_report_result(const struct ks_profile *profile, const struct ks_report_options *options,
		     struct ks_result **out, struct ks_error *err)
{
	struct report report = { profile, ks_profile_session(profile), .options = *options };
	const char *default_keys = choose_sides(&report) ? VM_KEYS : HOST_KEYS;
	int ret = ks_sort_keys_parse(options->sort ?: default_keys, &report.keys, err);

	if (!ret) {
		KS_VEC_FOR_EACH(key, &report.keys)
			report.needs_names |= (*key)->needs_names;
		if (report.needs_names)
			ks_profile_load_symbols(profile, report.options.host, report.options.guest);

		*out = ks_result_new();
		ks_section_fact(
			ks_result_top(*out), "lost_events", NULL, KS_COUNT,
			ks_number(ks_recording_stats(report.session->recording)->lost_events));
		fill_sheets(&report, *out);
	}
	free(report.keys.items);
	return ret;
}
