/* kmem_text.h - the text of `kmem stat`, in the layout of perf, which test suites match. */
#pragma once
#include "analysis/kmem/kmem_rows.h"

/* Each function adds lines to the heading of @text. The tables show the first @count of @rows. */

void ks_kmem_text_slab_table(struct ks_section *text, const struct ks_kmem_stats *stats,
			     enum ks_kmem_view view, const struct ks_kmem_rows *rows, size_t count);
void ks_kmem_text_page_table(struct ks_section *text, const struct ks_kmem_stats *stats,
			     enum ks_kmem_view view, const struct ks_kmem_rows *rows, size_t count);

/* Lists the bits and the whole names of each set of GFP flags that was asked for. */
void ks_kmem_text_gfp_flags(struct ks_section *text, const struct ks_kmem_stats *stats);

/* Begins the summary of "SLAB" or "page". */
void ks_kmem_text_summary(struct ks_section *text, const char *allocator);

void ks_kmem_text_page_total(struct ks_section *text, const char *title,
			     struct ks_kmem_amount amount);

/* @orders has a row for each order: the order, and its count for each migrate type. */
void ks_kmem_text_orders(struct ks_section *text, const struct ks_table *orders);
