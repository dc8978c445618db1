#include "analysis/kmem/kmem_tables.h"

#include <inttypes.h>

#include "result/row.h"

struct row_input {
	const struct ks_kmem_stats *stats;
	enum ks_allocator allocator;
	enum ks_kmem_view view;
	const struct ks_kmem_row *row;
};

const char *ks_allocator_name(enum ks_allocator allocator)
{
	return allocator == KS_SLAB ? "slab" : "page";
}

const char *ks_migrate_type_name(uint64_t type)
{
	static const char *const names[KS_MIGRATE_TYPES] = { "Unmovable", "Movable", "Reclaimable",
							     "HighAtomic", "CMA/Isolated" };

	return names[KS_MIN(type, KS_MIGRATE_TYPES - 1)];
}

static void show_site(struct ks_row *out, const struct row_input *entry)
{
	const struct ks_kmem_site *site = &entry->row->site;
	bool raw_ip = entry->stats->options.raw_ip;
	KS_SCOPED(ks_buf) text = { 0 };

	if (site->symbol && !raw_ip)
		ks_buf_format(&text, "%s+%" PRIx64, site->symbol, site->offset);
	else
		ks_buf_format(&text, "%#" PRIx64, site->address);
	if (site->module && !raw_ip)
		ks_buf_format(&text, " %s", site->module);
	ks_row_put(out, NULL, "Callsite", KS_TEXT,
		   ks_text(site->address ? ks_buf_text(&text) : NULL));
}

static void put_gfp_flags(struct ks_row *out, const char *key, const char *title,
			  const struct row_input *entry)
{
	KS_SCOPED(ks_buf) text = { 0 };

	ks_flag_names_format(&entry->stats->gfp_names, entry->row->gfp_flags, &text);
	ks_row_put(out, key, title, KS_TEXT,
		   ks_text(entry->allocator == KS_PAGE ? ks_buf_text(&text) : NULL));
}

static void show_total_and_mean(struct ks_row *out, const char *title, uint64_t total,
				uint64_t hits)
{
	KS_AUTO_FREE char *text =
		ks_format("%9" PRIu64 "/%" PRIu64, total, hits ? total / hits : 0);

	ks_row_put(out, NULL, title, KS_TEXT, ks_text(text));
}

static void show_slab(struct ks_row *out, const struct row_input *entry)
{
	const struct ks_kmem_row *row = entry->row;
	struct ks_kmem_amount amount = row->amount;

	if (entry->view == KS_KMEM_CALLERS)
		show_site(out, entry);
	else
		ks_row_put(out, NULL, "Alloc Ptr", KS_ADDRESS, ks_number(row->address));
	show_total_and_mean(out, "Total_alloc/Per", amount.allocated, amount.hits);
	show_total_and_mean(out, "Total_req/Per", amount.requested, amount.hits);
	ks_row_put(out, NULL, "Hit", KS_COUNT, ks_number(amount.hits));
	ks_row_put(out, NULL, "Ping-pong", KS_COUNT, ks_number(row->pingpong));
	ks_row_put(out, NULL, "Frag", KS_PERCENT, ks_real(ks_kmem_fragmentation_percent(amount)));
}

static void show_pages(struct ks_row *out, const struct row_input *entry)
{
	const struct ks_kmem_row *row = entry->row;

	if (entry->view == KS_KMEM_ALLOCS)
		ks_row_put(out, NULL, "PFN", KS_COUNT, ks_number(row->address));
	ks_row_put(out, NULL, entry->stats->options.live ? "Live alloc (KB)" : "Total alloc (KB)",
		   KS_COUNT, ks_number(row->amount.allocated / 1024));
	ks_row_put(out, NULL, "Hits", KS_COUNT, ks_number(row->amount.hits));
	ks_row_put(out, NULL, "Order", KS_COUNT, ks_number(row->order));
	ks_row_put(out, NULL, "Mig.type", KS_TEXT,
		   ks_text(ks_migrate_type_name(row->migrate_type)));
	show_site(out, entry);
	put_gfp_flags(out, NULL, "GFP flags", entry);
}

static void show_row(struct ks_row *out, const struct row_input *entry)
{
	if (entry->row->account)
		ks_row_put(out, NULL, "VM", KS_TEXT, ks_text(entry->row->account->vm_label));
	if (entry->allocator == KS_SLAB)
		show_slab(out, entry);
	else
		show_pages(out, entry);
}

static void list_row(struct ks_row *out, const struct row_input *entry)
{
	const struct ks_kmem_options *options = &entry->stats->options;
	const struct ks_kmem_row *row = entry->row;
	bool named = row->site.symbol && !options->raw_ip, page = entry->allocator == KS_PAGE;

	ks_row_put(out, "allocator", NULL, KS_TEXT, ks_text(ks_allocator_name(entry->allocator)));
	if (options->by_vm) {
		ks_row_put(out, "vm", NULL, KS_TEXT,
			   ks_text(row->account ? row->account->vm_name : NULL));
		ks_row_put(out, "vm_pid", NULL, KS_ID, ks_id(ks_kmem_account_pid(row->account)));
	}
	if (entry->view == KS_KMEM_ALLOCS)
		ks_row_put(out, "address", NULL, KS_ADDRESS, ks_number(row->address));
	ks_row_put(out, "call_site", NULL, KS_ADDRESS,
		   ks_number_if(row->site.address, row->site.address));
	ks_row_put(out, "symbol", NULL, KS_TEXT, ks_text(named ? row->site.symbol : NULL));
	ks_row_put(out, "offset", NULL, KS_COUNT, ks_number_if(named, row->site.offset));
	ks_row_put(out, "module", NULL, KS_TEXT, ks_text(row->site.module));
	ks_row_put(out, "hits", NULL, KS_COUNT, ks_number(row->amount.hits));
	ks_row_put(out, "bytes_requested", NULL, KS_BYTES, ks_number(row->amount.requested));
	ks_row_put(out, "bytes_allocated", NULL, KS_BYTES, ks_number(row->amount.allocated));
	ks_row_put(out, "pingpong", NULL, KS_COUNT, ks_number(row->pingpong));
	if (!options->allocators[KS_PAGE])
		return;
	ks_row_put(out, "order", NULL, KS_COUNT, ks_number_if(page, row->order));
	ks_row_put(out, "migrate_type", NULL, KS_TEXT,
		   ks_text(page ? ks_migrate_type_name(row->migrate_type) : NULL));
	put_gfp_flags(out, "gfp_flags", NULL, entry);
}

static const char *make_heading(struct ks_result *result, const struct row_input *entry,
				size_t shown, size_t all)
{
	const char *heading = ks_arena_format(
		&result->arena, "%s %s, by %s", entry->allocator == KS_SLAB ? "Slab" : "Page",
		entry->stats->options.live ? "memory not yet freed" : "allocations",
		entry->view == KS_KMEM_CALLERS ? "call site" : "address");

	if (shown == all)
		return heading;
	return ks_arena_format(&result->arena, "%s (%zu of %zu)", heading, shown, all);
}

void ks_kmem_add_tables(struct ks_section *section, struct ks_kmem_stats *stats,
			enum ks_kmem_view view)
{
	const char *key = view == KS_KMEM_CALLERS ? "callers" : "allocs";
	struct ks_row listed = { .table = ks_section_add_table(section, key, NULL, 0) };

	listed.table->not_in_text = true;
	/* Even an empty list has its columns. */
	list_row(&(struct ks_row){ .table = listed.table },
		 &(struct row_input){ stats, KS_SLAB, view, &(struct ks_kmem_row){ 0 } });
	for (enum ks_allocator allocator = KS_SLAB; allocator < KS_ALLOCATORS; allocator++) {
		struct ks_row shown = { .table = ks_section_add_table(section, NULL, NULL, 0) };
		struct row_input entry = { .stats = stats, .allocator = allocator, .view = view };
		KS_SCOPED(ks_kmem_rows) rows = { 0 };

		ks_kmem_rows_make(&rows, stats, allocator, view);

		size_t count = KS_MIN(rows.len, stats->options.max_rows[view]);

		shown.table->heading = make_heading(section->result, &entry, count, rows.len);
		for (size_t i = 0; i < count; i++) {
			entry.row = &rows.items[i];
			show_row(&shown, &entry);
			ks_row_end(&shown);
			list_row(&listed, &entry);
			ks_row_end(&listed);
		}
	}
}
