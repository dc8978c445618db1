/* sort_keys.h - the keys of --sort: what each tells rows apart by, and the columns it gives. */
#pragma once
#include "analysis/profile/profile.h"
#include "machine/model/vm_names.h"
#include "result/result.h"

#define KS_MAX_KEY_COLUMNS 4

/* The input of a key's fill(): either a context, or a place in code. */
struct ks_key_input {
	struct ks_machines *machines;
	struct ks_result *result;
	struct ks_vm_labels *labels;	   /* NULL for code */
	const struct ks_exec_context *ctx; /* NULL for code */
	enum ks_mode mode;
	struct ks_place place;
	struct ks_name name;
};

struct ks_sort_key {
	const char *name, *alias;
	unsigned int details; /* enum ks_detail; KS_BY_PLACE means that it needs names */
	bool of_code, of_process;
	bool is_brief;	  /* only the brief report has it, and no user can name it */
	bool lists_tasks; /* it splits no VM's rows, which show their tasks instead; see row_tasks.h
			   */
	struct ks_column columns[KS_MAX_KEY_COLUMNS]; /* ends at one with no key or title */
	/* Text comes from ks_result_text(), so that cells can be compared as numbers. */
	void (*fill)(const struct ks_key_input *input, struct ks_cell *cells);
};

/* The table ends with a key that has no name. */
extern const struct ks_sort_key ks_sort_keys[];

size_t ks_sort_key_width(const struct ks_sort_key *key);

/* The context keys or the code keys of a report, and the distinct combinations of their cells. */
struct ks_key_group {
	KS_VEC(const struct ks_sort_key *) keys;
	KS_VEC(enum ks_type) types; /* of each cell */
	struct ks_interner combinations;
};

void ks_key_group_fini(struct ks_key_group *group);

/* Call this before any ks_key_group_classify(). Returns the index of the key's first cell. */
size_t ks_key_group_add(struct ks_key_group *group, const struct ks_sort_key *key);

/* Returns the number of the combination of cells that @input gives. */
uint32_t ks_key_group_classify(struct ks_key_group *group, const struct ks_key_input *input);

static inline const struct ks_cell *ks_key_group_cells(const struct ks_key_group *group,
						       uint32_t number)
{
	return group->combinations.keys.items[number].data;
}

/* Returns each combination's rank in rising order. The caller frees the array. */
uint32_t *ks_key_group_ranks(const struct ks_key_group *group);
