#include "analysis/records/info.h"

#include "analysis/records/triggers.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/format/clocks.h"
#include "perfdata/format/describe.h"
#include "perfdata/read/aux_gaps.h"

struct totals {
	KS_VEC(uint64_t) samples; /* by attr index */
	uint64_t first_ns, last_ns;
	uint64_t aux_bytes;
	KS_VEC(struct ks_tsc_chunk) clocks;
};

static void totals_fini(struct totals *totals)
{
	free(totals->samples.items);
	free(totals->clocks.items);
}

static void add_clock(struct totals *totals, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	struct ks_tsc_chunk clock = ks_tsc_chunk_get(&body);

	if (!body.failed)
		KS_VEC_PUSH(&totals->clocks, clock);
}

static void read_all(struct ks_session *session, struct totals *totals)
{
	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		if (ev->type == KS_RECORD_AUXTRACE)
			totals->aux_bytes += ks_record_payload_size(ev->type, ev->record, ev->swap);
		if (ev->type == KS_RECORD_EVENT_UPDATE && ev->chunk.kind == KS_CHUNK_TSC)
			add_clock(totals, ev);
		if (ev->type != PERF_RECORD_SAMPLE)
			continue;
		while (totals->samples.len <= ev->attr->index)
			KS_VEC_PUSH(&totals->samples, 0);
		totals->samples.items[ev->attr->index]++;
		totals->first_ns = KS_MIN(totals->first_ns ?: UINT64_MAX, ev->time_ns);
		totals->last_ns = KS_MAX(totals->last_ns, ev->time_ns);
	}
}

static struct ks_cell unless_zero(uint64_t number)
{
	return ks_number_if(number, number);
}

static void add_facts(struct ks_section *top, const struct ks_session *session,
		      const struct totals *totals)
{
	const struct ks_header *header = session->header;
	const struct ks_recording *recording = session->recording;
	const char *form = ks_recording_is_pipe(recording)  ? "pipe"
			   : ks_recording_folder(recording) ? "directory"
							    : "file";
	KS_SCOPED(ks_buf) command = { 0 };

	KS_VEC_FOR_EACH(word, &header->command_line)
		ks_buf_format(&command, "%s%s", command.len ? " " : "", *word);

	KS_AUTO_FREE char *shown_start = ks_recording_start_text(header, KS_TIME_FOR_PEOPLE);
	KS_AUTO_FREE char *start = ks_recording_start_text(header, KS_TIME_FOR_SCRIPTS);
	const struct ks_fact facts[] = {
		{ { "form", "Form", .type = KS_TEXT }, ks_text(form) },
		{ { "byte_order", "Byte order", .type = KS_TEXT },
		  ks_text(header->swap != KS_HOST_IS_BIG_ENDIAN ? "big" : "little") },
		{ { "complete", "Complete", .type = KS_BOOL },
		  ks_number(!ks_recording_damage(recording)) },
		{ { "arch", "Architecture", .type = KS_TEXT }, ks_text(header->arch) },
		{ { "hostname", "Host", .type = KS_TEXT }, ks_text(header->hostname) },
		{ { "os_release", "Kernel", .type = KS_TEXT }, ks_text(header->os_release) },
		{ { "cpu", "CPU", .type = KS_TEXT }, ks_text(header->cpu_description) },
		{ { "cpus", "CPUs online", .type = KS_COUNT }, unless_zero(header->cpus_online) },
		{ { "tool_version", "Recorder", .type = KS_TEXT }, ks_text(header->tool_version) },
		{ { "format_version", "kvmscope format", .type = KS_COUNT },
		  unless_zero(header->format_version) },
		{ { "command", "Command", .type = KS_TEXT },
		  ks_text(command.len ? ks_buf_text(&command) : NULL) },
		{ { NULL, "Recorded at", .type = KS_TEXT }, ks_text(shown_start) },
		{ { "recorded_at", .type = KS_TEXT }, ks_text(start) },
		{ { "first_sample_ns", .type = KS_NS }, unless_zero(totals->first_ns) },
		{ { "last_sample_ns", .type = KS_NS }, unless_zero(totals->last_ns) },
		{ { NULL, "Seconds", .type = KS_REAL },
		  totals->first_ns ? ks_real((double)(totals->last_ns - totals->first_ns) / 1e9)
				   : ks_unknown() },
		{ { "lost_events", "Lost events", .type = KS_COUNT },
		  ks_number(ks_recording_stats(recording)->lost_events) },
	};

	for (const struct ks_fact *fact = facts; fact < facts + KS_ARRAY_LEN(facts); fact++)
		ks_section_fact(top, fact->column.key, fact->column.title, fact->column.type,
				fact->cell);
}

static void add_events(struct ks_section *top, const struct ks_header *header,
		       const struct totals *totals)
{
	static const struct ks_column columns[] = { { "name", "Event", .type = KS_TEXT },
						    { "samples", "Samples", .type = KS_COUNT } };
	struct ks_table *table =
		ks_section_add_table(top, "events", columns, KS_ARRAY_LEN(columns));

	for (size_t i = 0; i < header->attrs.list.len; i++) {
		uint64_t samples = i < totals->samples.len ? totals->samples.items[i] : 0;

		ks_table_add_row(table,
				 (struct ks_cell[]){ ks_text(header->attrs.list.items[i]->name),
						     ks_number(samples) });
	}
}

static void add_vms(struct ks_section *top, struct ks_machines *machines)
{
	static const struct ks_column columns[] = {
		{ "name", "VM", .type = KS_TEXT }, { "pid", "Pid", .type = KS_ID },
		{ "vmm", "VMM", .type = KS_TEXT }, { "os_release", "Kernel", .type = KS_TEXT },
		{ "build_id", .type = KS_TEXT },   { "uuid", .type = KS_TEXT },
		{ "id", .type = KS_TEXT },
	};
	struct ks_table *table = ks_section_add_table(top, "vms", columns, KS_ARRAY_LEN(columns));

	KS_VEC_FOR_EACH(item, &machines->all) {
		const struct ks_machine *vm = *item;
		struct ks_build_id_text id = ks_build_id_hex(&vm->kernel.dso->build_id);

		if (vm->pid > 0)
			ks_table_add_row(
				table,
				(struct ks_cell[]){
					ks_text(ks_machine_name(machines, vm)), ks_id(vm->pid),
					ks_text(vm->vmm), ks_text(vm->release),
					ks_text(*id.text ? id.text : NULL),
					ks_text(*vm->aliases.uuid ? vm->aliases.uuid : NULL),
					ks_text(*vm->aliases.id ? vm->aliases.id : NULL) });
	}
}

static void add_triggers(struct ks_section *top, const struct ks_header *header)
{
	struct ks_row row = { .table = ks_section_add_table(top, "triggers", NULL, 0) };

	KS_VEC_FOR_EACH(trigger, &header->triggers) {
		ks_row_put_trigger(&row, trigger, trigger->vm, header);
		ks_row_end(&row);
	}
}

/* perf's decoder has to be told each vCPU's TSC offset, so text shows them beside a trace. */
static void add_trace(struct ks_section *top, const struct ks_recording *recording,
		      const struct totals *totals)
{
	static const struct ks_column columns[] = {
		{ "vm_pid", "VM's pid", .type = KS_ID },
		{ "vcpu", "vCPU", .type = KS_ID },
		{ "tsc_offset", "TSC offset", .type = KS_ADDRESS },
		{ "tsc_scale", "TSC scale", .type = KS_REAL },
	};
	bool has_trace = ks_recording_has_aux_trace(recording);

	ks_section_fact(top, "aux_bytes", has_trace ? "AUX trace" : NULL, KS_BYTES,
			ks_number(totals->aux_bytes));
	ks_section_fact(top, "aux_losses", has_trace ? "AUX losses" : NULL, KS_COUNT,
			ks_number(ks_recording_aux_gaps(recording)->truncated));

	struct ks_table *table =
		ks_section_add_table(top, "vcpu_clocks", columns, KS_ARRAY_LEN(columns));

	table->not_in_text = !has_trace;
	KS_VEC_FOR_EACH(clock, &totals->clocks)
		ks_table_add_row(table,
				 (struct ks_cell[]){
					 ks_id(clock->pid), ks_id(clock->vcpu),
					 ks_number(clock->offset),
					 ks_real((double)clock->ratio /
						 (double)(UINT64_C(1) << clock->fraction_bits)) });
}

static void add_header(struct ks_section *top, const struct ks_header *header, bool in_full)
{
	static const struct ks_column columns[] = { { "name", "Header", .type = KS_TEXT },
						    { "value", "Value", .type = KS_TEXT } };
	struct ks_table *table =
		ks_section_add_table(top, "header", columns, KS_ARRAY_LEN(columns));
	KS_SCOPED(ks_header_lines) lines = { 0 };

	table->not_in_text = !in_full;
	ks_header_describe(header, true, &lines);
	KS_VEC_FOR_EACH(line, &lines)
		ks_table_add_row(table,
				 (struct ks_cell[]){ ks_text(line->label), ks_text(line->text) });
}

static void add_count(struct ks_section *section, const char *name, const char *unit,
		      uint64_t count)
{
	ks_section_fact(section, name, ks_arena_format(&section->result->arena, "%s%s", name, unit),
			KS_COUNT, ks_number(count));
}

static void add_records(struct ks_section *section, const struct ks_recording_stats *stats,
			const char *unit)
{
	uint64_t unknown = stats->other_records;

	for (uint32_t type = 0; type < KS_RECORD_TYPE_LIMIT; type++) {
		const char *name = ks_record_name(type);

		if (!name)
			unknown += stats->records[type];
		else if (stats->records[type] || type == PERF_RECORD_SAMPLE)
			add_count(section, name, unit, stats->records[type]);
	}
	if (unknown)
		add_count(section, "UNKNOWN", unit, unknown);
}

struct ks_result *ks_info_result(struct ks_session *session, bool whole_header)
{
	struct ks_result *result = ks_result_new();
	KS_SCOPED(totals) totals = { 0 };

	read_all(session, &totals);
	add_facts(ks_result_top(result), session, &totals);
	add_events(ks_result_top(result), session->header, &totals);
	add_vms(ks_result_top(result), session->machines);
	add_triggers(ks_result_top(result), session->header);
	add_trace(ks_result_top(result), session->recording, &totals);
	add_header(ks_result_top(result), session->header, whole_header);
	add_records(ks_result_add_section(result, KS_AS_OBJECT, "records"),
		    ks_recording_stats(session->recording), "");
	return result;
}

struct ks_result *ks_info_stats(struct ks_session *session)
{
	const struct ks_recording_stats *stats = ks_recording_stats(session->recording);
	struct ks_result *result = ks_result_new();
	struct ks_section *records = ks_result_add_section(result, KS_AS_OBJECT, "records");
	KS_SCOPED(totals) totals = { 0 };

	read_all(session, &totals);
	uint64_t all = stats->other_records;

	for (uint32_t type = 0; type < KS_RECORD_TYPE_LIMIT; type++)
		all += stats->records[type];
	ks_section_heading(records, "Aggregated stats:");
	add_count(records, "TOTAL", " events", all);
	add_records(records, stats, " events");
	add_events(ks_result_add_section(result, KS_AT_TOP, NULL), session->header, &totals);
	return result;
}
