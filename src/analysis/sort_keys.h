/* sort_keys.h - the keys of --sort: what each tells rows apart by, and the columns that it gives.
 */
#pragma once
#include "analysis/profile.h"
#include "machine/names.h"
#include "result/result.h"

#define KS_MAX_KEY_COLUMNS 4

/* An entry, or one frame of it, with its name. */
struct ks_named {
	const struct ks_who *who;
	enum ks_mode mode;
	struct ks_place place;
	struct ks_name name;
};

struct ks_sort_key {
	const char *name, *alias;
	unsigned int details; /* enum ks_detail */
	bool needs_names;
	struct ks_column columns[KS_MAX_KEY_COLUMNS]; /* up to one with neither key nor title */
	/* Equal text is an equal pointer, so that cells can be compared as numbers. */
	void (*fill)(struct ks_machines *machines, const struct ks_named *named,
		     struct ks_cell *cells);
};

struct ks_sort_keys {
	const struct ks_sort_key **items;
	size_t len, cap;
};

/* Appends those of a list such as "comm,dso,sym". The caller frees keys->items in any case. */
KS_MUST_CHECK int ks_sort_keys_parse(const char *list, struct ks_sort_keys *keys,
				     struct ks_error *err);

size_t ks_sort_key_width(const struct ks_sort_key *key);
