/*
 * alloc.h - heap and arena allocation that cannot fail: without memory the process exits with a
 * message. So check a count from the input against the bytes left before allocating for it.
 */
#pragma once
#include <stdarg.h>
#include <stdlib.h>

#include "base/compiler.h"

#define KS_ALLOCATOR __attribute__((returns_nonnull, warn_unused_result))

KS_ALLOCATOR void *ks_calloc(size_t count, size_t size);
/* New bytes are not cleared. @old may be NULL. */
KS_ALLOCATOR void *ks_realloc(void *old, size_t count, size_t size);
KS_ALLOCATOR void *ks_memdup(const void *data, size_t size);
KS_ALLOCATOR char *ks_strdup(const char *text);
KS_ALLOCATOR char *ks_strndup(const char *text, size_t max_len);
KS_ALLOCATOR KS_PRINTF(1, 2) char *ks_format(const char *fmt, ...);
KS_ALLOCATOR KS_PRINTF(1, 0) char *ks_vformat(const char *fmt, va_list args);

/* The memory is not cleared, and uses huge pages to save page faults. Release it with free(). */
KS_ALLOCATOR void *ks_alloc_large(size_t size);

/* Prints the message and exits. Call it when a library fails to allocate. */
__attribute__((noreturn)) KS_COLD void ks_out_of_memory(void);

#define KS_NEW(type) ((type *)ks_calloc(1, sizeof(type)))

static inline void ks_auto_free(void *ptr)
{
	free(*(void **)ptr);
}

#define KS_AUTO_FREE __attribute__((cleanup(ks_auto_free)))

/* An arena holds many small allocations that are freed together. All zeroes is an empty one. */
struct ks_arena {
	struct ks_arena_slab *slabs;
	uint8_t *next;
	size_t left, slab_size;
};

void ks_arena_fini(struct ks_arena *arena);

/* The memory is cleared and aligned to 8 bytes, and never moves. */
KS_ALLOCATOR void *ks_arena_alloc(struct ks_arena *arena, size_t size);
/* The copy is followed by a NUL. */
KS_ALLOCATOR void *ks_arena_copy(struct ks_arena *arena, const void *data, size_t size);
KS_ALLOCATOR char *ks_arena_strdup(struct ks_arena *arena, const char *text);
KS_ALLOCATOR KS_PRINTF(2, 3) char *ks_arena_format(struct ks_arena *arena, const char *fmt, ...);
KS_ALLOCATOR KS_PRINTF(2, 0) char *ks_arena_vformat(struct ks_arena *arena, const char *fmt,
						    va_list args);

#define KS_ARENA_NEW(arena, type) ((type *)ks_arena_alloc(arena, sizeof(type)))
