/* row_tasks.h - sums up in a few characters which tasks ran a row of the brief report. */
#pragma once
#include "result/result.h"

/* All zeroes stands for no known task. */
struct ks_row_tasks {
	const char *first; /* the name of one of the tasks; borrowed */
	uint32_t shared;   /* how many of its bytes, with the NUL, all the others have too */
};

/* @name is NULL for an unknown task, which is passed over. */
void ks_row_tasks_add(struct ks_row_tasks *tasks, const char *name);

/* Gives the one name, or what several have in common, as in "kworker/" and a star. */
struct ks_cell ks_row_tasks_cell(const struct ks_row_tasks *tasks, struct ks_result *result);
