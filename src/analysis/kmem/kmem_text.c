#include "analysis/kmem/kmem_text.h"

#include <inttypes.h>

#include "analysis/kmem/kmem_tables.h"

#define RULE_WIDTH 105
#define SITE_WIDTH 34
/* perf lists these orders even where they are empty, and scripts count its lines. */
#define USUAL_ORDERS 11

static void put_rule(struct ks_section *text)
{
	char rule[RULE_WIDTH + 1] = "";

	memset(rule, '-', RULE_WIDTH);
	ks_section_heading(text, "%s", rule);
}

/* With --by vm, the VM is a last column, so that the others keep their places. */
static void end_line(struct ks_section *text, const struct ks_kmem_stats *stats,
		     struct ks_buf *line, const char *vm)
{
	if (stats->options.by_vm)
		ks_buf_format(line, " | %s", vm ?: "-");
	ks_section_heading(text, "%s", ks_buf_text(line));
	line->len = 0;
}

static const char *vm_of(const struct ks_kmem_row *row)
{
	return row->account ? row->account->vm_label : NULL;
}

/* ---- Slab ---- */

static void put_total_and_mean(struct ks_buf *line, uint64_t total, uint64_t hits)
{
	ks_buf_format(line, " %9" PRIu64 "/%-5" PRIu64 " |", total, hits ? total / hits : 0);
}

static void put_slab_row(struct ks_buf *line, const struct ks_kmem_row *row, bool by_caller,
			 bool raw_ip)
{
	const struct ks_kmem_site *site = &row->site;
	KS_AUTO_FREE char *name =
		by_caller && site->symbol && !raw_ip
			? ks_format("%s+%" PRIx64, site->symbol, site->offset)
			: ks_format("%#" PRIx64, by_caller ? site->address : row->address);

	ks_buf_format(line, " %-*s |", SITE_WIDTH, name);
	put_total_and_mean(line, row->amount.allocated, row->amount.hits);
	put_total_and_mean(line, row->amount.requested, row->amount.hits);
	ks_buf_format(line, " %8" PRIu64 " | %9" PRIu64 " | %6.3f%%", row->amount.hits,
		      row->pingpong, ks_kmem_fragmentation_percent(row->amount));
}

static void put_slab_words(struct ks_buf *line, const char *const words[6])
{
	ks_buf_format(line, " %-*s | %-15s | %-15s | %-8s | %-9s | %s", SITE_WIDTH, words[0],
		      words[1], words[2], words[3], words[4], words[5]);
}

void ks_kmem_text_slab_table(struct ks_section *text, const struct ks_kmem_stats *stats,
			     enum ks_kmem_view view, const struct ks_kmem_rows *rows, size_t count)
{
	bool by_caller = view == KS_KMEM_CALLERS;
	KS_SCOPED(ks_buf) line = { 0 };

	put_rule(text);
	put_slab_words(&line,
		       (const char *[]){ by_caller ? "Callsite" : "Alloc Ptr", "Total_alloc/Per",
					 "Total_req/Per", "Hit", "Ping-pong",
					 stats->options.by_vm ? "Frag   " : "Frag" });
	end_line(text, stats, &line, "VM");
	put_rule(text);
	for (size_t i = 0; i < count; i++) {
		put_slab_row(&line, &rows->items[i], by_caller, stats->options.raw_ip);
		end_line(text, stats, &line, vm_of(&rows->items[i]));
	}
	if (count < rows->len) {
		put_slab_words(&line,
			       (const char *[]){ "...", "...", "...", "...", "...",
						 stats->options.by_vm ? "...    " : "...   " });
		end_line(text, stats, &line, "...");
	}
	put_rule(text);
}

/* ---- Pages ---- */

/* Tables leave out the prefix of each flag's name. Returns the content of @out. */
static const char *short_flags(const struct ks_kmem_stats *stats, uint64_t flags,
			       struct ks_buf *out)
{
	KS_SCOPED(ks_buf) names = { 0 };

	out->len = 0;
	for (char *rest = ks_flag_names_format(&stats->gfp_names, flags, &names), *name;
	     (name = strsep(&rest, "|"));) {
		const char *prefix = strstr(name, "GFP_");

		ks_buf_format(out, "%s%s", prefix ? prefix + strlen("GFP_") : name,
			      rest ? "|" : "");
	}
	return ks_buf_text(out);
}

struct page_layout {
	bool has_frames;
	int flags_width, site_width;
};

static void put_page_words(struct ks_buf *line, struct page_layout layout,
			   const char *const words[7])
{
	if (layout.has_frames)
		ks_buf_format(line, " %-16s |", words[0]);
	ks_buf_format(line, " %-16s | %-9s | %-5s | %-8s | %-*s | %-*s", words[1], words[2],
		      words[3], words[4], layout.flags_width, words[5], layout.site_width,
		      words[6]);
}

static void put_page_row(struct ks_buf *line, struct page_layout layout,
			 const struct ks_kmem_stats *stats, const struct ks_kmem_row *row)
{
	static const char *const types[KS_MIGRATE_TYPES] = { "UNMOVABL", "MOVABLE", "RECLAIM",
							     "RESERVED", "CMA/ISLT" };
	KS_SCOPED(ks_buf) flags = { 0 };

	if (layout.has_frames)
		ks_buf_format(line, " %16" PRIu64 " |", row->address);
	ks_buf_format(line, " %16" PRIu64 " | %9" PRIu64 " | %5" PRIu64 " | %8s | %-*s | ",
		      row->amount.allocated / 1024, row->amount.hits, row->order,
		      types[KS_MIN(row->migrate_type, KS_MIGRATE_TYPES - 1)], layout.flags_width,
		      short_flags(stats, row->gfp_flags, &flags));
	if (row->site.symbol && !stats->options.raw_ip)
		ks_buf_format(line, "%-*s", layout.site_width, row->site.symbol);
	else
		ks_buf_format(line, "%-*" PRIx64, layout.site_width, row->site.address);
}

static int width_of_flags(const struct ks_kmem_stats *stats, const struct ks_kmem_rows *rows,
			  size_t count)
{
	KS_SCOPED(ks_buf) flags = { 0 };
	size_t width = strlen("GFP flags");

	for (size_t i = 0; i < count; i++) {
		short_flags(stats, rows->items[i].gfp_flags, &flags);
		width = KS_MAX(width, KS_MIN(flags.len, RULE_WIDTH));
	}
	return (int)width;
}

void ks_kmem_text_page_table(struct ks_section *text, const struct ks_kmem_stats *stats,
			     enum ks_kmem_view view, const struct ks_kmem_rows *rows, size_t count)
{
	struct page_layout layout = { view == KS_KMEM_ALLOCS, width_of_flags(stats, rows, count),
				      stats->options.by_vm ? SITE_WIDTH : 0 };
	const char *size = stats->options.live ? " Live alloc (KB)" : "Total alloc (KB)";
	KS_SCOPED(ks_buf) line = { 0 };

	ks_section_heading(text, "%s", "");
	put_rule(text);
	put_page_words(&line, layout,
		       (const char *[]){ "PFN", size, "Hits", "Order", "Mig.type", "GFP flags",
					 "Callsite" });
	end_line(text, stats, &line, "VM");
	put_rule(text);
	for (size_t i = 0; i < count; i++) {
		put_page_row(&line, layout, stats, &rows->items[i]);
		end_line(text, stats, &line, vm_of(&rows->items[i]));
	}
	if (count < rows->len) {
		put_page_words(&line, layout,
			       (const char *[]){ "...", "...", "...", "...", "...", "...", "..." });
		end_line(text, stats, &line, "...");
	}
	put_rule(text);
}

static int compare_flags(const void *a, const void *b)
{
	return KS_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

void ks_kmem_text_gfp_flags(struct ks_section *text, const struct ks_kmem_stats *stats)
{
	KS_VEC(uint64_t) seen = { 0 };

	KS_VEC_FOR_EACH(tally, &stats->ledgers[KS_PAGE].callers.list)
		if ((*tally)->key.owner->selected &&
		    (*tally)->counts.outcomes[KS_KMEM_REQUESTED].hits)
			KS_VEC_PUSH(&seen, (*tally)->key.gfp_flags);
	KS_VEC_SORT(&seen, compare_flags);
	ks_section_heading(text, "#");
	ks_section_heading(text, "# GFP flags");
	ks_section_heading(text, "# ---------");
	KS_VEC_FOR_EACH(flags, &seen) {
		KS_SCOPED(ks_buf) shortened = { 0 };
		KS_SCOPED(ks_buf) names = { 0 };

		if (flags == seen.items || *flags != flags[-1])
			ks_section_heading(text, "# %08" PRIx64 ": %*s: %s", *flags, SITE_WIDTH,
					   short_flags(stats, *flags, &shortened),
					   ks_flag_names_format(&stats->gfp_names, *flags, &names));
	}
	free(seen.items);
}

/* ---- Summaries ---- */

void ks_kmem_text_summary(struct ks_section *text, const char *allocator)
{
	ks_section_heading(text, "%s", "");
	ks_section_heading(text, "SUMMARY (%s allocator)", allocator);
	ks_section_heading(text, "========================");
}

void ks_kmem_text_page_total(struct ks_section *text, const char *title,
			     struct ks_kmem_amount amount)
{
	ks_section_heading(text, "%-30s: %16" PRIu64 "   [ %16" PRIu64 " KB ]", title, amount.hits,
			   amount.allocated / 1024);
}

void ks_kmem_text_orders(struct ks_section *text, const struct ks_table *orders)
{
	/* The kernel numbers movable before reclaimable, unlike these columns. */
	static const struct {
		const char *title;
		size_t type;
	} columns[] = { { "Unmovable", 0 },
			{ "Reclaimable", 2 },
			{ "Movable", 1 },
			{ "Reserved", 3 },
			{ "CMA/Isolated", 4 } };
	KS_SCOPED(ks_buf) line = { 0 };
	KS_SCOPED(ks_buf) rule = { 0 };

	for (size_t i = 0; i < KS_ARRAY_LEN(columns); i++) {
		ks_buf_format(&line, "  %12s", columns[i].title);
		ks_buf_format(&rule, "  ------------");
	}
	ks_section_heading(text, "Order%s", ks_buf_text(&line));
	ks_section_heading(text, "-----%s", ks_buf_text(&rule));
	for (size_t order = 0; order < KS_MAX(orders->rows.len, USUAL_ORDERS); order++) {
		line.len = 0;
		for (size_t i = 0; i < KS_ARRAY_LEN(columns); i++) {
			uint64_t hits =
				order < orders->rows.len
					? orders->rows.items[order][1 + columns[i].type].number
					: 0;

			if (hits)
				ks_buf_format(&line, "  %12" PRIu64, hits);
			else
				ks_buf_format(&line, "  %12s", ".");
		}
		ks_section_heading(text, "%5zu%s", order, ks_buf_text(&line));
	}
}
