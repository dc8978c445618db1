/* diff.h - how the rows of some reports differ from those of the first. */
#pragma once
#include "analysis/report/report.h"
#include "base/error.h"
#include "base/notes.h"
#include "result/result.h"

enum ks_diff_method { KS_DIFF_DELTA_ABS, KS_DIFF_DELTA, KS_DIFF_RATIO, KS_DIFF_WEIGHTED };

struct ks_diff_formula {
	enum ks_diff_method method;
	uint64_t weights[2]; /* of the baseline's period, and of the other's */
};

struct ks_diff_options {
	struct ks_diff_formula formula;
	uint64_t order; /* the input whose change sorts the rows; 0: by the baseline's share */
	bool baseline_only, show_period;
	const char *separator;
};

struct ks_diff_input {
	const char *name;
	struct ks_result *report; /* from ks_report_result(), all with the same sort keys */
	bool has_host, has_guest; /* whether it has such samples */
};

/* Sets all of @input but its name. The caller frees its report. */
void ks_diff_input_fill(struct ks_diff_input *input, const struct ks_profile *profile,
			const struct ks_report_options *options);

/* Parses perf's -c, such as "ratio", into a struct ks_diff_formula. */
KS_MUST_CHECK int ks_diff_formula_parse(void *formula, const char *text, struct ks_error *err);

/* @count is at least 2, and greater than @options->order. The caller owns the result. */
struct ks_result *ks_diff_result(const struct ks_diff_input *inputs, size_t count,
				 const struct ks_diff_options *options, struct ks_notes *notes);
