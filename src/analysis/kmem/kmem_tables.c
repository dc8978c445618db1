#include "analysis/kmem/kmem_tables.h"

#include <inttypes.h>

#define MAX_CELLS 20

/* One row being made. Columns and cells are given together, so that they cannot drift apart. */
struct line {
	struct ks_table *table;
	struct ks_cell cells[MAX_CELLS];
	size_t count;
	struct ks_arena texts;
};

struct entry {
	const struct ks_kmem_books *books;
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

static void put(struct line *line, struct ks_column column, struct ks_cell cell)
{
	if (line->count == line->table->columns.len)
		ks_table_add_column(line->table, column);
	line->cells[line->count++] = cell;
}

static void show(struct line *line, const char *title, enum ks_type type, struct ks_cell cell)
{
	put(line, (struct ks_column){ .title = title, .type = type }, cell);
}

static void list(struct line *line, const char *key, enum ks_type type, struct ks_cell cell)
{
	put(line, (struct ks_column){ .key = key, .type = type }, cell);
}

static struct ks_cell site_cell(struct line *line, const struct entry *entry)
{
	const struct ks_kmem_site *site = &entry->row->site;

	if (!site->address)
		return ks_unknown();
	if (entry->books->options.raw_ip)
		return ks_text(ks_arena_format(&line->texts, "%#" PRIx64, site->address));

	const char *place =
		site->symbol
			? ks_arena_format(&line->texts, "%s+%" PRIx64, site->symbol, site->offset)
			: ks_arena_format(&line->texts, "%#" PRIx64, site->address);

	return ks_text(site->module ? ks_arena_format(&line->texts, "%s %s", place, site->module)
				    : place);
}

static struct ks_cell gfp_cell(struct line *line, const struct entry *entry)
{
	KS_SCOPED(ks_buf) text = { 0 };

	ks_flag_names_format(&entry->books->gfp_names, entry->row->gfp_flags, &text);
	return ks_text(ks_arena_strdup(&line->texts, ks_buf_text(&text)));
}

static struct ks_cell total_and_mean(struct line *line, uint64_t total, uint64_t hits)
{
	return ks_text(ks_arena_format(&line->texts, "%9" PRIu64 "/%" PRIu64, total,
				       hits ? total / hits : 0));
}

static void show_slab(struct line *line, const struct entry *entry)
{
	const struct ks_kmem_row *row = entry->row;
	struct ks_kmem_amount amount = row->amount;

	if (entry->view == KS_KMEM_CALLERS)
		show(line, "Callsite", KS_TEXT, site_cell(line, entry));
	else
		show(line, "Alloc Ptr", KS_ADDRESS, ks_number(row->address));
	show(line, "Total_alloc/Per", KS_TEXT, total_and_mean(line, amount.allocated, amount.hits));
	show(line, "Total_req/Per", KS_TEXT, total_and_mean(line, amount.requested, amount.hits));
	show(line, "Hit", KS_COUNT, ks_number(amount.hits));
	show(line, "Ping-pong", KS_COUNT, ks_number(row->pingpong));
	show(line, "Frag", KS_PERCENT, ks_real(ks_kmem_fragmentation_percent(amount)));
}

static void show_pages(struct line *line, const struct entry *entry)
{
	const struct ks_kmem_row *row = entry->row;

	if (entry->view == KS_KMEM_ALLOCS)
		show(line, "PFN", KS_COUNT, ks_number(row->address));
	show(line, entry->books->options.live ? "Live alloc (KB)" : "Total alloc (KB)", KS_COUNT,
	     ks_number(row->amount.allocated / 1024));
	show(line, "Hits", KS_COUNT, ks_number(row->amount.hits));
	show(line, "Order", KS_COUNT, ks_number(row->order));
	show(line, "Mig.type", KS_TEXT, ks_text(ks_migrate_type_name(row->migrate_type)));
	show(line, "Callsite", KS_TEXT, site_cell(line, entry));
	show(line, "GFP flags", KS_TEXT, gfp_cell(line, entry));
}

static void show_row(struct line *line, const struct entry *entry)
{
	if (entry->row->account)
		show(line, "VM", KS_TEXT, ks_text(entry->row->account->vm_label));
	if (entry->allocator == KS_SLAB)
		show_slab(line, entry);
	else
		show_pages(line, entry);
}

static struct ks_cell only_if(bool known, struct ks_cell cell)
{
	return known ? cell : ks_unknown();
}

static void list_row(struct line *line, const struct entry *entry)
{
	const struct ks_kmem_options *options = &entry->books->options;
	const struct ks_kmem_row *row = entry->row;
	bool named = row->site.symbol && !options->raw_ip, page = entry->allocator == KS_PAGE;

	list(line, "allocator", KS_TEXT, ks_text(ks_allocator_name(entry->allocator)));
	if (options->by_vm) {
		list(line, "vm", KS_TEXT, ks_text(row->account ? row->account->vm_name : NULL));
		list(line, "vm_pid", KS_ID, ks_id(ks_kmem_account_pid(row->account)));
	}
	if (entry->view == KS_KMEM_ALLOCS)
		list(line, "address", KS_ADDRESS, ks_number(row->address));
	list(line, "call_site", KS_ADDRESS,
	     only_if(row->site.address, ks_number(row->site.address)));
	list(line, "symbol", KS_TEXT, only_if(named, ks_text(row->site.symbol)));
	list(line, "offset", KS_COUNT, only_if(named, ks_number(row->site.offset)));
	list(line, "module", KS_TEXT, ks_text(row->site.module));
	list(line, "hits", KS_COUNT, ks_number(row->amount.hits));
	list(line, "bytes_requested", KS_BYTES, ks_number(row->amount.requested));
	list(line, "bytes_allocated", KS_BYTES, ks_number(row->amount.allocated));
	list(line, "pingpong", KS_COUNT, ks_number(row->pingpong));
	if (!options->allocators[KS_PAGE])
		return;
	list(line, "order", KS_COUNT, only_if(page, ks_number(row->order)));
	list(line, "migrate_type", KS_TEXT,
	     only_if(page, ks_text(ks_migrate_type_name(row->migrate_type))));
	list(line, "gfp_flags", KS_TEXT, only_if(page, gfp_cell(line, entry)));
}

/* With no row in @entry, the table only gets its columns. */
static void add_line(struct ks_table *table, struct entry entry,
		     void (*fill)(struct line *line, const struct entry *entry))
{
	static const struct ks_kmem_row blank;
	struct line line = { .table = table };
	bool has_row = entry.row;

	entry.row = entry.row ?: &blank;
	fill(&line, &entry);
	if (has_row)
		ks_table_add_row(table, line.cells);
	ks_arena_fini(&line.texts);
}

static const char *make_heading(struct ks_result *result, const struct entry *entry, size_t shown,
				size_t all)
{
	const char *heading = ks_arena_format(
		&result->arena, "%s %s, by %s", entry->allocator == KS_SLAB ? "Slab" : "Page",
		entry->books->options.live ? "memory not yet freed" : "allocations",
		entry->view == KS_KMEM_CALLERS ? "call site" : "address");

	if (shown == all)
		return heading;
	return ks_arena_format(&result->arena, "%s (%zu of %zu)", heading, shown, all);
}

void ks_kmem_add_tables(struct ks_section *section, struct ks_kmem_books *books,
			enum ks_kmem_view view)
{
	struct ks_table *listed = ks_section_add_table(
		section, view == KS_KMEM_CALLERS ? "callers" : "allocs", NULL, 0);

	listed->not_in_text = true;
	add_line(listed, (struct entry){ .books = books, .view = view }, list_row);
	for (enum ks_allocator allocator = KS_SLAB; allocator < KS_ALLOCATORS; allocator++) {
		struct ks_table *shown = ks_section_add_table(section, NULL, NULL, 0);
		struct entry entry = { .books = books, .allocator = allocator, .view = view };
		KS_SCOPED(ks_kmem_rows) rows = { 0 };

		ks_kmem_rows_make(&rows, books, allocator, view);

		size_t count = KS_MIN(rows.len, books->options.max_rows[view]);

		shown->heading = make_heading(section->result, &entry, count, rows.len);
		for (size_t i = 0; i < count; i++) {
			entry.row = &rows.items[i];
			add_line(shown, entry, show_row);
			add_line(listed, entry, list_row);
		}
	}
}
