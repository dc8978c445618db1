#include "analysis/records/preamble.h"

#include "perfdata/describe.h"

void ks_preamble_header(struct ks_section *section, const struct ks_header *header, bool topology)
{
	KS_SCOPED(ks_header_lines) lines = { 0 };

	ks_header_describe(header, topology, &lines);
	ks_section_heading(section, "# ========");
	KS_VEC_FOR_EACH(line, &lines)
		ks_section_heading(section, "# %s : %s", line->label, line->text);
	ks_section_heading(section, "# ========");
}

static void add_count(struct ks_section *section, const char *name, uint64_t count)
{
	ks_section_fact(section, name, ks_arena_format(&section->result->arena, "%s events", name),
			KS_COUNT, ks_number(count));
}

static void add_records(struct ks_result *result, const struct ks_recording_stats *stats)
{
	struct ks_section *section = ks_result_add_section(result, KS_AS_OBJECT, "records");
	uint64_t total = stats->other_records, unknown = total;

	for (uint32_t type = 0; type < KS_RECORD_TYPE_LIMIT; type++) {
		total += stats->records[type];
		unknown += ks_record_name(type) ? 0 : stats->records[type];
	}
	ks_section_heading(section, "Aggregated stats:");
	add_count(section, "TOTAL", total);
	for (uint32_t type = 0; type < KS_RECORD_TYPE_LIMIT; type++)
		if (stats->records[type] && ks_record_name(type))
			add_count(section, ks_record_name(type), stats->records[type]);
	if (unknown)
		add_count(section, "UNKNOWN", unknown);
}

struct ks_result *ks_preamble_stats(struct ks_session *session)
{
	static const struct ks_column columns[] = { { "name", "Event", .type = KS_TEXT },
						    { "samples", "Samples", .type = KS_COUNT } };
	KS_AUTO_FREE uint64_t *samples = ks_calloc(KS_MAX_ATTRS, sizeof(*samples));
	struct ks_result *result = ks_result_new();

	for (const struct ks_event *ev; (ev = ks_session_next(session));)
		if (ev->type == PERF_RECORD_SAMPLE)
			samples[ev->attr->index]++;
	add_records(result, ks_recording_stats(session->recording));

	struct ks_table *table =
		ks_section_add_table(ks_result_add_section(result, KS_AT_TOP, NULL), "events",
				     columns, KS_ARRAY_LEN(columns));

	KS_VEC_FOR_EACH(attr, &session->header->attrs.list)
		ks_table_add_row(table, (struct ks_cell[]){ ks_text((*attr)->name),
							    ks_number(samples[(*attr)->index]) });
	return result;
}
