/* task_table.h - the tasks of guests as a result: the table of `ps`. */
#pragma once
#include "capture/guests/given_btf.h"
#include "machine/model/filter.h"
#include "result/result.h"

/* The letters that a task's state can have. */
#define KS_TASK_STATES "RSDITtZXP"

struct ks_task_table_options {
	const struct ks_filter *filter;
	const char *states; /* the letters to show; NULL for all */
	bool stacks;
	const struct ks_btf_file *btf; /* for guests that have none; or NULL */
	bool joins_frames;	       /* a stack is one cell of text, as CSV needs it */
};

/* These list the running VMs that the filter chooses, or a saved image. The caller owns *out. */
KS_MUST_CHECK int ks_task_table_of_vms(const struct ks_task_table_options *options,
				       struct ks_notes *notes, struct ks_result **out,
				       struct ks_error *err);
KS_MUST_CHECK int ks_task_table_of_image(const char *path,
					 const struct ks_task_table_options *options,
					 struct ks_notes *notes, struct ks_result **out,
					 struct ks_error *err);
