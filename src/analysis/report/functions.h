/* functions.h - numbers the distinct functions of a report, and describes each of them once. */
#pragma once
#include "analysis/report/sort_keys.h"

/* Where there is no name, each address counts as one. */
struct ks_function {
	const char *label; /* for call graphs; from ks_result_text() */
	enum ks_mode mode;
	uint32_t combination; /* of the keys of code */
	bool named, wanted;   /* wanted: by the filter */
};

/* Set the first members, and leave the rest zeroes. */
struct ks_functions {
	const struct ks_profile *profile;
	struct ks_result *result;
	struct ks_key_group *keys;
	bool with_names, with_labels, by_address;

	KS_VEC(struct ks_function) list;
	struct ks_interner identities;
	uint32_t *of_frame; /* by frame number: that of its function plus 1, or 0 */
};

void ks_functions_fini(struct ks_functions *functions);

/* These return an index into the list, which may move. */
uint32_t ks_function_at(struct ks_functions *functions, enum ks_mode mode, struct ks_place place);
/* The mark at the root of a cut stack. It is in call graphs, and has no row. */
uint32_t ks_function_for_cuts(struct ks_functions *functions);
uint32_t ks_function_of_frame(struct ks_functions *functions, uint32_t frame_number);
