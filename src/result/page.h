/* page.h - the results of all analyses of one recording, for one HTML page. */
#pragma once
#include "result/result.h"
#include "result/series.h"
#include "result/stacks.h"

struct ks_page_part {
	const char *key; /* its name in the page's JSON data; a string literal */
	struct ks_result *result;
};

struct ks_page_profile {
	struct ks_stacks *stacks; /* NULL if the recording has none */
	struct ks_series_set
		times; /* a row for each stack: its samples, or its nanoseconds asleep */
};

/* A page owns its results. All zeroes is an empty page. */
struct ks_page {
	struct ks_result *about; /* the recording, its VMs, the findings and the warnings */
	KS_VEC(struct ks_page_part) parts;
	struct ks_page_profile on_cpu, off_cpu;
};

void ks_page_fini(struct ks_page *page);

/* Returns the result of the part called @key, or NULL. */
struct ks_result *ks_page_find(const struct ks_page *page, const char *key);

/*
 * Tells the reader what a section lacks, so that it is not taken for a zero. @reason is a clause
 * in lower case. If it holds for all VMs, @vm is NULL and @vm_pid -1.
 */
void ks_page_add_gap(struct ks_page *page, const char *section, const char *vm, int32_t vm_pid,
		     const char *reason);

/*
 * Keeps a page small: cuts the table @key to the @max_rows that are highest in @column. The result
 * then has the fact KEY_are_cut, and a warning in @notes, which may be NULL, calls those rows
 * @what.
 */
void ks_page_limit_rows(struct ks_result *result, const char *key, const char *column,
			size_t max_rows, struct ks_notes *notes, const char *what);

/* Leaves the table @key with only these @columns, whose keys have a space between them. */
void ks_page_keep_columns(struct ks_result *result, const char *key, const char *columns);
