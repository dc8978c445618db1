/* page.h - all that one recording holds, for one page. What it does not hold is NULL. */
#pragma once
#include "result/result.h"
#include "result/stacks.h"

enum ks_page_part {
	KS_PAGE_ABOUT, /* the recording, its VMs, and the warnings; always there */
	KS_PAGE_BUDGET,
	KS_PAGE_EXITS,
	KS_PAGE_EXITS_BY_VM,
	KS_PAGE_TIMELINE,
	KS_PAGE_PART_COUNT,
};

/* It owns what it points to. All zeroes is an empty one. */
struct ks_page {
	struct ks_result *parts[KS_PAGE_PART_COUNT];
	struct ks_stacks *stacks;
};

static inline void ks_page_fini(struct ks_page *page)
{
	for (size_t i = 0; i < KS_PAGE_PART_COUNT; i++)
		ks_result_free(page->parts[i]);
	ks_stacks_free(page->stacks);
}
