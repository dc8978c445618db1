/* arena.h - many small allocations that end together. All zeroes is an empty arena. */
#pragma once
#include "base/alloc.h"

struct ks_arena {
	struct ks_arena_slab *slabs;
	uint8_t *next;
	size_t left, slab_size;
};

void ks_arena_fini(struct ks_arena *arena);

/* Cleared, and aligned to 8 bytes. It never moves. */
KS_ALLOCATOR void *ks_arena_alloc(struct ks_arena *arena, size_t size);
/* The copy is followed by a NUL. */
KS_ALLOCATOR void *ks_arena_copy(struct ks_arena *arena, const void *data, size_t size);
KS_ALLOCATOR char *ks_arena_strdup(struct ks_arena *arena, const char *text);
KS_ALLOCATOR KS_PRINTF(2, 3) char *ks_arena_format(struct ks_arena *arena, const char *fmt, ...);
KS_ALLOCATOR KS_PRINTF(2, 0) char *ks_arena_vformat(struct ks_arena *arena, const char *fmt,
						    va_list args);

#define KS_ARENA_NEW(arena, type) ((type *)ks_arena_alloc(arena, sizeof(type)))
