#include "analysis/kmem/kmem_tables.h"

#include "analysis/kmem/kmem_text.h"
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

	KS_SCOPED(ks_buf) flags = { 0 };

	ks_row_put(out, "gfp_flags", NULL, KS_TEXT,
		   ks_text(page ? ks_flag_names_format(&entry->stats->gfp_names, row->gfp_flags,
						       &flags)
				: NULL));
}

struct ks_table *ks_kmem_add_list(struct ks_section *section, const struct ks_kmem_stats *stats,
				  enum ks_kmem_view view)
{
	struct ks_table *list = ks_section_add_table(
		section, view == KS_KMEM_CALLERS ? "callers" : "allocs", NULL, 0);

	list->not_in_text = true;
	/* Even an empty list has its columns. */
	list_row(&(struct ks_row){ .table = list },
		 &(struct row_input){ stats, KS_SLAB, view, &(struct ks_kmem_row){ 0 } });
	return list;
}

void ks_kmem_add_rows(struct ks_section *text, struct ks_table *list, struct ks_kmem_stats *stats,
		      enum ks_allocator allocator, enum ks_kmem_view view)
{
	struct ks_row listed = { .table = list };
	KS_SCOPED(ks_kmem_rows) rows = { 0 };

	ks_kmem_rows_make(&rows, stats, allocator, view);

	size_t count = KS_MIN(rows.len, stats->options.max_rows[view]);

	for (size_t i = 0; i < count; i++) {
		list_row(&listed, &(struct row_input){ stats, allocator, view, &rows.items[i] });
		ks_row_end(&listed);
	}
	if (allocator == KS_SLAB)
		ks_kmem_text_slab_table(text, stats, view, &rows, count);
	else
		ks_kmem_text_page_table(text, stats, view, &rows, count);
}
