/* functions.h - numbers the distinct functions of a report, and describes each of them once. */
#pragma once
#include "analysis/report/sort_keys.h"

/* Without a symbol, each address counts as a function of its own. */
struct ks_report_function {
	const char *label; /* for call graphs; from ks_result_text() */
	enum ks_mode mode;
	uint32_t combination; /* its number among the code keys' combinations */
	bool named, wanted;   /* @wanted: it passes the filter */
};

/* Set the first group of members, and leave the rest zeroes. */
struct ks_report_functions {
	const struct ks_profile *profile;
	struct ks_result *result;
	struct ks_key_group *keys;
	bool with_names, with_labels, by_address;

	KS_VEC(struct ks_report_function) list;
	struct ks_interner identities;
	uint32_t *of_frame; /* by frame number: its function's number plus 1, or 0 */
};

void ks_report_functions_fini(struct ks_report_functions *functions);

/* These return an index into @list, whose items may move. */
uint32_t ks_function_at(struct ks_report_functions *functions, enum ks_mode mode,
			struct ks_place place);
/* This pseudo-function marks the root of a cut stack. It appears in call graphs, not in rows. */
uint32_t ks_function_for_cuts(struct ks_report_functions *functions);
uint32_t ks_function_of_frame(struct ks_report_functions *functions, uint32_t frame_number);
