/* count_log.h - where `stat` prints its counts, and in which layout. */
#pragma once
#include <stdio.h>

#include "cli/output_file.h"
#include "cli/results.h"
#include "result/counts.h"

struct ks_count_log_args {
	struct ks_output_args output;
	const char *separator; /* of -x, or NULL */
	bool as_objects;       /* -j */
	const char *path;
	bool append;
	struct ks_ints fd; /* of --log-fd: none or one */
	bool clears, no_summary_mark;
};

/* Set the first two members, and leave the rest zeroes. */
struct ks_count_log {
	struct ks_cli *cli;
	const struct ks_count_log_args *args;

	FILE *out;
	struct ks_output_file file;
	bool is_stderr;
	uint64_t printed; /* how many times */
};

void ks_count_log_fini(struct ks_count_log *log);

/* Whether a result for programs goes to standard output, which the command must then leave alone.
 */
bool ks_count_log_owns_stdout(const struct ks_count_log_args *args);

/* Until ks_count_log_commit(), a failure puts back the file that this has moved away. */
KS_MUST_CHECK int ks_count_log_open(struct ks_count_log *log, struct ks_error *err);
/* Writes the line that a file of counts begins with. */
KS_MUST_CHECK int ks_count_log_begin(struct ks_count_log *log, struct ks_error *err);
/* These two do nothing after a commit. See ks_output_file_salvage() for the second. */
KS_MUST_CHECK int ks_count_log_commit(struct ks_count_log *log, struct ks_error *err);
void ks_count_log_salvage(struct ks_count_log *log);

/* Shows the new notes. Among counts on standard error they are comments, which parsers skip. */
void ks_count_log_show_notes(const struct ks_count_log *log);

/* Prints and flushes @counts. @subject is for the heading of text. */
KS_MUST_CHECK int ks_count_log_print(struct ks_count_log *log, const struct ks_counts *counts,
				     const char *subject, struct ks_error *err);
