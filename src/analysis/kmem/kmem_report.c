#include "analysis/kmem/kmem_report.h"

#include <inttypes.h>

#include "analysis/kmem/kmem_tables.h"
#include "analysis/kmem/kmem_text.h"
#include "perfdata/format/clocks.h"

#define MAX_LISTED_VMS 16

static struct ks_kmem_counts sum_selected(const struct ks_kmem_ledger *ledger)
{
	struct ks_kmem_counts sum = { 0 };

	KS_VEC_FOR_EACH(tally, &ledger->callers.list)
		if ((*tally)->key.owner->selected)
			ks_kmem_counts_add(&sum, &(*tally)->counts);
	return sum;
}

static void add_number(struct ks_section *section, const char *key, uint64_t number)
{
	ks_section_fact(section, key, NULL, KS_COUNT, ks_number(number));
}

/* All text is in the top section's heading, since its layout is perf's and no renderer's. */
static void add_line(struct ks_section *section, const char *key, const char *title,
		     uint64_t number)
{
	add_number(section, key, number);
	ks_section_heading(ks_result_top(section->result), "%s %" PRIu64, title, number);
}

static void add_slab_summary(struct ks_result *result, const struct ks_kmem_counts *sum,
			     struct ks_notes *notes)
{
	struct ks_section *text = ks_result_top(result);
	struct ks_section *section = ks_result_add_section(result, KS_AS_OBJECT, "slab");
	struct ks_kmem_amount made = sum->outcomes[KS_KMEM_REQUESTED],
			      freed = sum->outcomes[KS_KMEM_FREED];
	double fragmentation = ks_kmem_fragmentation_percent(made);

	ks_kmem_text_summary(text, "SLAB");
	add_number(section, "allocations", made.hits);
	add_line(section, "bytes_requested", "Total bytes requested:", made.requested);
	add_line(section, "bytes_allocated", "Total bytes allocated:", made.allocated);
	add_line(section, "bytes_freed", "Total bytes freed:    ", freed.allocated);
	add_line(section, "bytes_net",
		 "Net total bytes allocated:", made.allocated - freed.allocated);
	add_line(section, "bytes_wasted", "Total bytes wasted on internal fragmentation:",
		 made.allocated - KS_MIN(made.requested, made.allocated));
	ks_section_fact(section, "fragmentation_percent", NULL, KS_PERCENT, ks_real(fragmentation));
	ks_section_heading(text, "Internal fragmentation: %f%%", fragmentation);
	ks_section_fact(section, "cross_node_allocations", NULL, KS_COUNT,
			ks_number_if(!sum->unknown_node, sum->cross_node));
	ks_section_heading(text, "Cross CPU allocations: %" PRIu64 "/%" PRIu64, sum->cross_node,
			   made.hits);
	add_line(section, "failures", "Failed allocations:", sum->outcomes[KS_KMEM_FAILED].hits);
	add_line(section, "bytes_live",
		 "Bytes still in use, at most:", ks_kmem_counts_live(sum).allocated);
	add_line(section, "pingpong", "Freed on another CPU:", sum->pingpong);
	if (sum->unknown_node)
		ks_warn(notes, "cross-node allocations are unknown: the recording does not say "
			       "which NUMA node each CPU is on");
}

static void add_page_totals(struct ks_section *section, const struct ks_kmem_counts *sum)
{
	const struct ks_kmem_amount *outcomes = sum->outcomes;
	struct ks_kmem_amount frees = outcomes[KS_KMEM_FREED];
	struct ks_kmem_amount granted =
		ks_kmem_amount_less(outcomes[KS_KMEM_REQUESTED], outcomes[KS_KMEM_FAILED]);

	ks_kmem_amount_add(&frees, outcomes[KS_KMEM_UNMATCHED]);

	const struct {
		const char *title, *hits_key, *bytes_key;
		struct ks_kmem_amount amount;
		bool ends_block;
	} totals[] = {
		{ "Total allocation requests", "allocations", "bytes_allocated",
		  outcomes[KS_KMEM_REQUESTED], false },
		{ "Total free requests", "frees", "bytes_freed", frees, true },
		{ "Total alloc+freed requests", "matched", "bytes_matched", outcomes[KS_KMEM_FREED],
		  false },
		{ "Total alloc-only requests", "alloc_only", "bytes_alloc_only",
		  ks_kmem_amount_less(granted, outcomes[KS_KMEM_FREED]), false },
		{ "Total free-only requests", "free_only", "bytes_free_only",
		  outcomes[KS_KMEM_UNMATCHED], true },
		{ "Total allocation failures", "failures", "bytes_failed", outcomes[KS_KMEM_FAILED],
		  true },
	};
	struct ks_section *text = ks_result_top(section->result);

	for (size_t i = 0; i < KS_ARRAY_LEN(totals); i++) {
		add_number(section, totals[i].hits_key, totals[i].amount.hits);
		add_number(section, totals[i].bytes_key, totals[i].amount.allocated);
		ks_kmem_text_page_total(text, totals[i].title, totals[i].amount);
		if (totals[i].ends_block)
			ks_section_heading(text, "%s", "");
	}
}

static void add_orders(struct ks_section *section, const struct ks_kmem_stats *stats)
{
	static const char *const keys[KS_MIGRATE_TYPES] = { "unmovable", "movable", "reclaimable",
							    "high_atomic", "other" };
	static const struct ks_column order = { "order", "Order", .type = KS_COUNT };
	struct ks_table *table = ks_section_add_table(section, "orders", &order, 1);

	for (size_t type = 0; type < KS_MIGRATE_TYPES; type++)
		ks_table_add_column(table,
				    (struct ks_column){ keys[type], ks_migrate_type_name(type),
							.type = KS_COUNT });
	KS_VEC_FOR_EACH(tally, &stats->ledgers[KS_PAGE].callers.list) {
		const struct ks_kmem_key *key = &(*tally)->key;
		uint64_t hits = ks_kmem_shown_amount(stats, KS_PAGE, &(*tally)->counts).hits;

		if (!hits || !key->owner->selected)
			continue;
		while (table->rows.len <= key->order) {
			struct ks_cell cells[1 + KS_MIGRATE_TYPES] = { ks_number(table->rows.len) };

			for (size_t type = 0; type < KS_MIGRATE_TYPES; type++)
				cells[1 + type] = ks_number(0);
			ks_table_add_row(table, cells);
		}
		table->rows.items[key->order][1 + KS_MIN(key->migrate_type, KS_MIGRATE_TYPES - 1)]
			.number += hits;
	}
	table->not_in_text = true;
	ks_kmem_text_orders(ks_result_top(section->result), table);
}

static void add_page_summary(struct ks_result *result, const struct ks_kmem_stats *stats,
			     const struct ks_kmem_counts *sum)
{
	struct ks_section *section = ks_result_add_section(result, KS_AS_OBJECT, "page");

	ks_kmem_text_summary(ks_result_top(result), "page");
	add_page_totals(section, sum);
	add_number(section, "bytes_live", ks_kmem_counts_live(sum).allocated);
	add_orders(section, stats);
}

static void add_accounts(struct ks_table *table, const struct ks_kmem_ledger *ledger,
			 enum ks_allocator allocator)
{
	KS_SCOPED(ks_kmem_tallies) accounts = { 0 };

	KS_VEC_FOR_EACH(tally, &ledger->callers.list) {
		const struct ks_kmem_owner *owner = (*tally)->key.owner;
		struct ks_kmem_key key = { .owner = owner->account };

		if (owner->selected && (*tally)->counts.outcomes[KS_KMEM_REQUESTED].hits)
			ks_kmem_counts_add(&ks_kmem_tallies_get(&accounts, &key)->counts,
					   &(*tally)->counts);
	}
	KS_VEC_FOR_EACH(tally, &accounts.list) {
		const struct ks_kmem_owner *account = (*tally)->key.owner;
		const struct ks_kmem_amount *outcomes = (*tally)->counts.outcomes;
		struct ks_cell cells[] = {
			ks_text(account->vm_name),
			ks_id(ks_kmem_account_pid(account)),
			ks_text(ks_allocator_name(allocator)),
			ks_number(outcomes[KS_KMEM_REQUESTED].hits),
			ks_number(outcomes[KS_KMEM_REQUESTED].requested),
			ks_number(outcomes[KS_KMEM_REQUESTED].allocated),
			ks_number(outcomes[KS_KMEM_FREED].allocated),
			ks_number(ks_kmem_counts_live(&(*tally)->counts).allocated),
		};

		ks_table_add_row(table, cells);
	}
}

static void add_vms(struct ks_section *section, const struct ks_kmem_stats *stats)
{
	static const struct ks_column columns[] = {
		{ .key = "vm", .title = "VM", .type = KS_TEXT },
		{ .key = "vm_pid", .title = "PID", .type = KS_ID },
		{ .key = "allocator", .title = "Allocator", .type = KS_TEXT },
		{ .key = "hits", .title = "Hits", .type = KS_COUNT },
		{ .key = "bytes_requested", .title = "Requested", .type = KS_BYTES },
		{ .key = "bytes_allocated", .title = "Allocated", .type = KS_BYTES },
		{ .key = "bytes_freed", .title = "Freed", .type = KS_BYTES },
		{ .key = "bytes_live", .title = "Not yet freed", .type = KS_BYTES },
	};
	struct ks_table *table =
		ks_section_add_table(section, "vms", columns, KS_ARRAY_LEN(columns));
	const char *sorted_by = stats->options.live ? "bytes_live" : "bytes_allocated";

	table->heading = "Bytes by VM (- is the rest of the host)";
	for (enum ks_allocator allocator = KS_SLAB; allocator < KS_ALLOCATORS; allocator++)
		add_accounts(table, &stats->ledgers[allocator], allocator);
	ks_table_sort(table, (size_t)ks_table_find_column(table, sorted_by), true);
}

static void explain_emptiness(const struct ks_kmem_stats *stats, struct ks_notes *notes)
{
	const struct ks_time_range *time = &stats->options.filter->time;
	KS_SCOPED(ks_buf) names = { 0 };
	size_t count = 0;

	KS_VEC_FOR_EACH(owner, &stats->owners.list)
		if ((*owner)->vm_name && count++ < MAX_LISTED_VMS)
			ks_buf_format(&names, " %s", (*owner)->vm_name);
	if (stats->owners.list.len && ks_filter_selects_threads(stats->options.filter))
		ks_warn(notes, "no allocation matches the selection; the VMs that allocated are:%s",
			count ? ks_buf_text(&names) : " none");
	else if (time->from_ns || time->to_ns)
		ks_warn(notes, "no allocation lies in the span of --time; widen it");
	else
		ks_warn(notes, "nothing was allocated while this was recorded; record for longer");
}

static void add_tables(struct ks_section *top, struct ks_table *const *lists,
		       struct ks_kmem_stats *stats, enum ks_allocator allocator)
{
	if (allocator == KS_PAGE && (lists[KS_KMEM_CALLERS] || lists[KS_KMEM_ALLOCS]))
		ks_kmem_text_gfp_flags(top, stats);
	for (enum ks_kmem_view view = KS_KMEM_CALLERS; view < KS_KMEM_VIEWS; view++)
		if (lists[view])
			ks_kmem_add_rows(top, lists[view], stats, allocator, view);
}

static void note_sampling(const struct ks_header *header, struct ks_notes *notes)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		if ((*attr)->tracepoint && !strcmp((*attr)->tracepoint->system, "kmem") &&
		    ((*attr)->perf.freq || (*attr)->perf.sample_period > 1))
			ks_warn(notes, "only every Nth event was recorded, so these figures cover "
				       "a sample, and most frees cannot be paired with an "
				       "allocation; record without -c");
}

struct ks_result *ks_kmem_report(struct ks_kmem_stats *stats, const struct ks_header *header,
				 uint64_t lost_events)
{
	const struct ks_kmem_options *options = &stats->options;
	struct ks_notes *notes = stats->owners.machines->notes;
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);

	for (size_t i = 0; stats->by_owner && i < KS_ALLOCATORS; i++)
		ks_kmem_owners_find_vmms(&stats->ledgers[i].callers, stats->owners.machines);
	ks_kmem_owners_settle(&stats->owners, options->filter);

	KS_AUTO_FREE char *start = ks_recording_start_text(header, KS_TIME_FOR_SCRIPTS);
	KS_AUTO_FREE char *shown_start = ks_recording_start_text(header, KS_TIME_FOR_PEOPLE);
	struct ks_table *lists[KS_KMEM_VIEWS] = { NULL };

	add_number(top, "lost_events", lost_events);
	ks_section_fact(top, "recorded_at", NULL, KS_TEXT, ks_text(start));
	for (enum ks_kmem_view view = KS_KMEM_CALLERS; view < KS_KMEM_VIEWS; view++)
		if (options->views[view])
			lists[view] = ks_kmem_add_list(top, stats, view);
	if (options->by_vm)
		add_vms(top, stats);

	struct ks_kmem_counts slab = sum_selected(&stats->ledgers[KS_SLAB]);
	struct ks_kmem_counts page = sum_selected(&stats->ledgers[KS_PAGE]);

	if (options->allocators[KS_SLAB]) {
		add_tables(top, lists, stats, KS_SLAB);
		add_slab_summary(result, &slab, notes);
		if (shown_start)
			ks_section_heading(top, "Recorded at %s", shown_start);
	}
	/* Scripts count this summary's lines from both ends of the text, so it gets no more. */
	if (options->allocators[KS_PAGE]) {
		add_tables(top, lists, stats, KS_PAGE);
		add_page_summary(result, stats, &page);
	}
	note_sampling(header, notes);
	if (!slab.outcomes[KS_KMEM_REQUESTED].hits && !page.outcomes[KS_KMEM_REQUESTED].hits)
		explain_emptiness(stats, notes);
	return result;
}
