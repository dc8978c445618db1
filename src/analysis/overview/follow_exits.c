/* follow_exits.c - each VM's exits by their reason. An exit counts at the time when it began. */
#include <inttypes.h>

#include "analysis/exits/exits.h"
#include "analysis/overview/timeline.h"
#include "kvm/exits/key_names.h"
#include "kvm/exits/pairing.h"

enum { COUNT, TIME, LONGEST };

/* A row's data is the key of its reason. */
static const struct ks_breakdown_kind kind = {
	"exits_over_time",   "count time_ns max_ns",	     .peaks = 1 << LONGEST,
	.ranks = 1 << COUNT, .data_bytes = sizeof(uint64_t), .max_rows = 1500,
	.max_bytes = 300000,
};

struct follower {
	struct ks_timeline *timeline;
	struct ks_breakdown reasons;

	const struct ks_kvm_kind *exit_kind;
	const struct ks_attr *exit_event;
	struct ks_pairing *pairing;
	struct ks_key_names names;
	struct ks_buf text;
};

static void take_exit(void *context, const struct ks_interval *interval)
{
	struct follower *follower = context;
	struct ks_breakdown *reasons = &follower->reasons;
	uint64_t at_ns = interval->start_ns, time_ns = interval->end_ns - at_ns;
	/* An exit may be held back until its VM's pid is another's, so the first answer is kept. */
	const struct ks_machine *vm = *interval->thread_data;

	if (!vm)
		vm = ks_timeline_chosen_vm(follower->timeline, interval->pid, interval->tid);
	*interval->thread_data = (void *)vm;
	if (!vm || !ks_filter_takes_time(follower->timeline->filter, at_ns))
		return;

	struct ks_breakdown_row *row =
		ks_breakdown_row(reasons, vm, ks_breakdown_vm_key(vm), interval->key);

	*(uint64_t *)row->data = interval->key;
	ks_breakdown_spread(reasons, row, COUNT, at_ns, at_ns, 1);
	ks_breakdown_spread(reasons, row, TIME, at_ns, at_ns, time_ns);
	ks_breakdown_spread(reasons, row, LONGEST, at_ns, at_ns, time_ns);
}

static void init(void *state, struct ks_timeline *timeline, void *exits KS_UNUSED,
		 struct ks_breakdown **out)
{
	const struct ks_header *header = timeline->session->header;
	struct follower *follower = state;
	const struct ks_kvm_arch *arch;
	struct ks_error why;

	follower->timeline = timeline;
	ks_breakdown_init(*out = &follower->reasons, &kind, &timeline->axis);
	/* The analysis has done the same, so this fails only if that has. */
	if (ks_kvm_arch_of(header, &arch, &why) ||
	    ks_pairing_new(header, arch->kinds, take_exit, follower, &follower->pairing, &why))
		return;

	const struct ks_kvm_rule *rule = ks_kvm_exit_rule(arch);

	follower->exit_kind = arch->kinds;
	follower->exit_event = ks_header_find_tracepoint(header, rule->system, rule->event);
	ks_key_names_load(&follower->names, arch->kinds, header);
}

static void on_event(void *state, const struct ks_event *ev)
{
	struct follower *follower = state;
	struct ks_timeline *timeline = follower->timeline;

	if (follower->pairing)
		ks_pairing_add(follower->pairing, ev);
	if (ev->type != PERF_RECORD_SAMPLE || ev->attr != follower->exit_event ||
	    !ks_filter_takes_time(timeline->filter, ev->time_ns))
		return;

	const struct ks_machine *vm = ks_timeline_chosen_vm(timeline, ev->pid, ev->tid);

	if (vm)
		ks_timeline_add(timeline, vm, KS_TALLY_EXITS, ev->time_ns, ev->time_ns, 1);
}

static bool name_reason(void *state, const struct ks_breakdown_row *row, struct ks_row_names *out)
{
	struct follower *follower = state;

	follower->text.len = 0;
	ks_key_name(&follower->names, follower->exit_kind, *(uint64_t *)row->data, &follower->text);
	out->name = ks_buf_text(&follower->text);
	return true;
}

/* As tables, histograms would fill the page. As text, each is "FROM_NS:COUNT FROM_NS:COUNT". */
static void pack_histogram(struct ks_result *result, struct ks_cell *cell)
{
	const struct ks_table *buckets = cell->table;
	int from = ks_table_find_column(buckets, "from_ns");
	int count = ks_table_find_column(buckets, "count");
	KS_SCOPED(ks_buf) text = { 0 };

	KS_VEC_FOR_EACH(bucket, &buckets->rows)
		ks_buf_format(&text, "%s%" PRIu64 ":%" PRIu64, text.len ? " " : "",
			      (*bucket)[from].number, (*bucket)[count].number);
	*cell = ks_text(ks_result_text(result, ks_buf_text(&text)));
}

static void shrink(struct ks_result *result)
{
	ks_page_keep_columns(result, "rows",
			     "vm vm_pid name count time_ns p50_ns p99_ns max_ns histogram");
	KS_VEC_FOR_EACH(table, &ks_result_top(result)->tables) {
		int column = ks_table_find_column(*table, "histogram");

		if (column < 0)
			continue;
		(*table)->columns.items[column].type = KS_TEXT;
		KS_VEC_FOR_EACH(row, &(*table)->rows)
			if ((*row)[column].known)
				pack_histogram(result, &(*row)[column]);
	}
}

static void report(void *state, struct ks_page *page)
{
	struct follower *follower = state;

	if (follower->pairing)
		ks_pairing_finish(follower->pairing);
	ks_breakdown_report(&follower->reasons, follower->timeline->session->machines, name_reason,
			    follower, page);
	shrink(ks_page_find(page, "exits"));
	shrink(ks_page_find(page, "exits_by_vm"));
}

static void fini(void *state)
{
	struct follower *follower = state;

	ks_pairing_free(follower->pairing);
	ks_key_names_fini(&follower->names);
	ks_buf_fini(&follower->text);
}

const struct ks_follower ks_exits_follower = {
	&ks_exits_analysis, "exits", sizeof(struct follower), init, on_event, report, fini,
};
