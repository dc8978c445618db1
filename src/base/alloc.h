/*
 * alloc.h - allocation that cannot fail: without memory the process ends with a message.
 * So compare a count from the input with the bytes left before allocating for it.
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

/* Not cleared; backed by huge pages where that saves page faults. Ends with free(). */
KS_ALLOCATOR void *ks_alloc_large(size_t size);

/* For a library that could not allocate. */
__attribute__((noreturn)) KS_COLD void ks_out_of_memory(void);

#define KS_NEW(type) ((type *)ks_calloc(1, sizeof(type)))

static inline void ks_auto_free(void *ptr)
{
	free(*(void **)ptr);
}

#define KS_AUTO_FREE __attribute__((cleanup(ks_auto_free)))
