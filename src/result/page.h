/* page.h - the results of all analyses of one recording, for one HTML page. */
#pragma once
#include "result/result.h"
#include "result/stacks.h"

struct ks_page_part {
	const char *key; /* its name in the page's JSON data; a string literal */
	struct ks_result *result;
};

/* A page owns its results. All zeroes is an empty page. */
struct ks_page {
	struct ks_result *about; /* the recording, its VMs, the findings and the warnings */
	KS_VEC(struct ks_page_part) parts;
	struct ks_result *timeline;
	struct ks_stacks *stacks; /* NULL without a profile */
};

static inline void ks_page_fini(struct ks_page *page)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		ks_result_free(part->result);
	free(page->parts.items);
	ks_result_free(page->about);
	ks_result_free(page->timeline);
	ks_stacks_free(page->stacks);
}

/*
 * Keeps a page small: cuts the table @key to the @max_rows that are highest in @column. A warning
 * in @notes, which may be NULL, then calls those rows @what.
 */
void ks_page_limit_rows(struct ks_result *result, const char *key, const char *column,
			size_t max_rows, struct ks_notes *notes, const char *what);
