/*
 * string_pool.h - one copy of each string, so that equal ones are equal pointers. Unlike an
 * interner it can free some of them. All zeroes is an empty one.
 */
#pragma once
#include "base/map.h"

struct ks_string_pool {
	struct ks_map by_hash;
};

/* The copy is aligned to 8 bytes, and stays in place. NULL stays NULL. */
const char *ks_pool_string(struct ks_string_pool *pool, const char *text);

/* Frees each string whose address is no key of @kept. With none left, it holds no memory. */
void ks_string_pool_keep_only(struct ks_string_pool *pool, const struct ks_map *kept);
