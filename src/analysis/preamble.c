#include "analysis/preamble.h"

#include <inttypes.h>

static void add_text(struct ks_section *section, const char *label, const char *text)
{
	if (text)
		ks_section_heading(section, "# %s : %s", label, text);
}

static void add_number(struct ks_section *section, const char *label, uint64_t number,
		       const char *unit)
{
	if (number)
		ks_section_heading(section, "# %s : %" PRIu64 "%s", label, number, unit);
}

static void add_event(struct ks_section *section, const struct ks_attr *attr)
{
	const struct perf_event_attr *perf = &attr->perf;

	ks_section_heading(section,
			   "# event : name = %s, type = %u, config = %#llx, %s = %llu, "
			   "sample_type = %#llx%s%s",
			   attr->name, perf->type, perf->config,
			   perf->freq ? "sample_freq" : "sample_period", perf->sample_period,
			   perf->sample_type, perf->exclude_host ? ", exclude_host = 1" : "",
			   perf->exclude_guest ? ", exclude_guest = 1" : "");
}

static void add_times(struct ks_section *section, uint64_t first_ns, uint64_t last_ns)
{
	if (!first_ns || last_ns < first_ns)
		return;
	ks_section_heading(section, "# time of first sample : %" PRIu64 ".%06" PRIu64,
			   first_ns / KS_NS_PER_S, first_ns % KS_NS_PER_S / KS_NS_PER_US);
	ks_section_heading(section, "# time of last sample : %" PRIu64 ".%06" PRIu64,
			   last_ns / KS_NS_PER_S, last_ns % KS_NS_PER_S / KS_NS_PER_US);
	ks_section_heading(section, "# sample duration : %.3f ms",
			   (double)(last_ns - first_ns) / 1e6);
}

void ks_preamble_header(struct ks_section *section, const struct ks_header *header)
{
	KS_SCOPED(ks_buf) command = { 0 };

	KS_VEC_FOR_EACH(word, &header->command_line)
		ks_buf_format(&command, "%s%s", command.len ? " " : "", *word);

	ks_section_heading(section, "# ========");
	add_text(section, "hostname", header->hostname);
	add_text(section, "os release", header->os_release);
	add_text(section, "perf version", header->tool_version);
	add_text(section, "arch", header->arch);
	add_number(section, "nrcpus online", header->cpus_online, "");
	add_number(section, "nrcpus avail", header->cpus_available, "");
	add_text(section, "cpudesc", header->cpu_description);
	add_text(section, "cpuid", header->cpuid);
	add_number(section, "total memory", header->total_memory_kib, " kB");
	add_text(section, "cmdline", command.len ? ks_buf_text(&command) : NULL);
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		add_event(section, *attr);
	add_times(section, header->first_sample_ns, header->last_sample_ns);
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
