/*
 * interner.h - keeps one copy of each distinct byte string. An interner also numbers them 0, 1, 2,
 * ... in the order of their first use. All zeroes is an empty interner.
 */
#pragma once
#include "base/map.h"
#include "base/vec.h"

#define KS_NOT_INTERNED UINT32_MAX

struct ks_interned {
	const void *data; /* aligned to 8, followed by a NUL, and fixed until ks_interner_fini() */
	size_t size;
};

struct ks_interner {
	KS_VEC(struct ks_interned) keys; /* by number */
	struct ks_interner_slot *slots;
	size_t slot_count;
	struct ks_arena arena;
};

void ks_interner_fini(struct ks_interner *set);

/* A struct used as a key must have its padding cleared. */
uint32_t ks_intern(struct ks_interner *set, const void *data, size_t size);
uint32_t ks_interner_find(const struct ks_interner *set, const void *data, size_t size);

/* Returns the interned copy of @text, so equal strings are equal pointers. NULL stays NULL. */
const char *ks_intern_string(struct ks_interner *set, const char *text);

/* A pool interns strings too, but can free some of them later. All zeroes is an empty one. */
struct ks_string_pool {
	struct ks_map by_hash;
};

/* The copy is aligned to 8 bytes, and stays in place. NULL stays NULL. */
const char *ks_pool_string(struct ks_string_pool *pool, const char *text);

/* Frees each string whose address is not a key of @kept. An emptied pool holds no memory. */
void ks_string_pool_keep_only(struct ks_string_pool *pool, const struct ks_map *kept);
