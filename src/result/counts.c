#include "result/counts.h"

#include "result/row.h"

const char *ks_aggregation_name(enum ks_aggregation per)
{
	static const char *const names[] = {
		[KS_PER_CPU] = "cpu",	      [KS_PER_CORE] = "core",
		[KS_PER_CLUSTER] = "cluster", [KS_PER_DIE] = "die",
		[KS_PER_SOCKET] = "socket",   [KS_PER_NODE] = "node",
		[KS_PER_THREAD] = "thread",   [KS_PER_VM] = "vm",
	};

	return names[per];
}

static void put_place(struct ks_row *out, enum ks_aggregation per, const struct ks_count_row *row)
{
	const struct ks_count_place *place = row->place;

	if (per == KS_PER_VM) {
		ks_row_put_vm(out, place->label, place->name, place->id);
	} else if (per == KS_PER_THREAD) {
		ks_row_put(out, "comm", NULL, KS_TEXT, ks_text(place->name));
		ks_row_put(out, "tid", NULL, KS_ID, ks_id(place->id));
	} else if (per == KS_PER_CPU) {
		ks_row_put(out, "cpu", NULL, KS_ID, ks_id(place->id));
	} else if (per) {
		ks_row_put(out, ks_aggregation_name(per), NULL, KS_TEXT, ks_text(place->label));
		ks_row_put(out, "cpus", NULL, KS_COUNT, ks_number(row->cpus));
	}
}

static void put_row(struct ks_row *out, const struct ks_counts *counts,
		    const struct ks_count_row *row)
{
	/* A task that never ran has caused nothing. An event that never got the PMU is unknown. */
	bool is_known = row->side && (row->running_ns || !row->enabled_ns);
	double per_second = row->amount * 1e9 / (double)(counts->times.elapsed_ns ?: 1);

	ks_row_put(out, "count", NULL, KS_COUNT, ks_number_if(is_known, row->count));
	ks_row_put(out, "amount", NULL, KS_REAL, is_known ? ks_real(row->amount) : ks_unknown());
	ks_row_put(out, "unit", NULL, KS_TEXT, ks_text(is_known ? row->unit : NULL));
	ks_row_put(out, "name", NULL, KS_TEXT, ks_text(row->event));
	ks_row_put(out, "side", NULL, KS_TEXT, ks_text(row->side));
	ks_row_put(out, "per_second", NULL, KS_REAL, is_known ? ks_real(per_second) : ks_unknown());
	ks_row_put(out, "raw_count", NULL, KS_COUNT, ks_number_if(row->side, row->raw_count));
	ks_row_put(out, "enabled_ns", NULL, KS_NS, ks_number_if(row->side, row->enabled_ns));
	ks_row_put(out, "running_ns", NULL, KS_NS, ks_number_if(row->side, row->running_ns));
	put_place(out, counts->per, row);
	if (counts->has_cgroups)
		ks_row_put(out, "cgroup", NULL, KS_TEXT, ks_text(row->cgroup));
	if (counts->runs > 1)
		ks_row_put(out, "error_percent", NULL, KS_REAL,
			   is_known ? ks_real(row->error_percent) : ks_unknown());
	if (counts->kind != KS_COUNTS_ALONE)
		ks_row_put(out, "end_ns", NULL, KS_NS,
			   ks_number_if(counts->kind == KS_COUNTS_OF_INTERVAL, counts->end_ns));
}

struct ks_result *ks_counts_result(const struct ks_counts *counts)
{
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_row out = { .table = ks_section_add_table(top, "events", NULL, 0) };

	/* Even an empty list has its columns. */
	put_row(&(struct ks_row){ .table = out.table }, counts,
		&(struct ks_count_row){ .place = &(struct ks_count_place){ 0 } });
	KS_VEC_FOR_EACH(row, &counts->rows) {
		put_row(&out, counts, row);
		ks_row_end(&out);
	}
	ks_section_fact(top, "elapsed_ns", NULL, KS_NS, ks_number(counts->times.elapsed_ns));
	if (counts->runs > 1)
		ks_section_fact(top, "runs", NULL, KS_COUNT, ks_number(counts->runs));
	if (counts->kind == KS_COUNTS_ALONE)
		return result;
	ks_section_fact(top, "start_ns", NULL, KS_NS,
			ks_number(counts->end_ns - counts->times.elapsed_ns));
	ks_section_fact(top, "end_ns", NULL, KS_NS, ks_number(counts->end_ns));
	ks_section_fact(top, "final", NULL, KS_BOOL,
			ks_number(counts->kind == KS_COUNTS_AFTER_INTERVALS));
	return result;
}
