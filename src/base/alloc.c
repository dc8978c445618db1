#include "base/alloc.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define MIN_SLAB_BYTES ((size_t)256)
#define MAX_SLAB_BYTES ((size_t)256 << 10)

void ks_out_of_memory(void)
{
	fputs("kvmscope: out of memory; free some, or raise the memory limit\n", stderr);
	exit(1);
}

static void *checked(void *memory)
{
	if (!memory)
		ks_out_of_memory();
	return memory;
}

void *ks_calloc(size_t count, size_t size)
{
	return checked(calloc(count ?: 1, size ?: 1));
}

void *ks_realloc(void *old, size_t count, size_t size)
{
	return checked(reallocarray(old, count ?: 1, size ?: 1));
}

void *ks_alloc_large(size_t size)
{
	if (size < HUGE_PAGE_BYTES)
		return ks_realloc(NULL, size, 1);

	size_t whole = KS_ALIGN_UP(size, HUGE_PAGE_BYTES);
	void *memory = checked(aligned_alloc(HUGE_PAGE_BYTES, whole));

	madvise(memory, whole, MADV_HUGEPAGE);
	return memory;
}

void *ks_memdup(const void *data, size_t size)
{
	void *copy = ks_realloc(NULL, size, 1);

	return size ? memcpy(copy, data, size) : copy;
}

char *ks_strdup(const char *text)
{
	return checked(strdup(text));
}

char *ks_strndup(const char *text, size_t max_len)
{
	return checked(strndup(text, max_len));
}

char *ks_vformat(const char *fmt, va_list args)
{
	char *text;

	return checked(vasprintf(&text, fmt, args) < 0 ? NULL : text);
}

char *ks_format(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	char *text = ks_vformat(fmt, args);

	va_end(args);
	return text;
}

struct ks_arena_slab {
	struct ks_arena_slab *older;
	uint8_t bytes[];
};

void ks_arena_fini(struct ks_arena *arena)
{
	while (arena->slabs) {
		struct ks_arena_slab *slab = arena->slabs;

		arena->slabs = slab->older;
		free(slab);
	}
	*arena = (struct ks_arena){ 0 };
}

static uint8_t *add_slab(struct ks_arena *arena, size_t size)
{
	struct ks_arena_slab *slab = ks_calloc(1, sizeof(*slab) + size);

	slab->older = arena->slabs;
	arena->slabs = slab;
	return slab->bytes;
}

void *ks_arena_alloc(struct ks_arena *arena, size_t size)
{
	size = KS_ALIGN_UP(size ?: 1, 8);
	if (size > arena->left) {
		/* Slabs double, so that thousands of small arenas stay small. */
		size_t slab_size = KS_MIN(2 * arena->slab_size + MIN_SLAB_BYTES, MAX_SLAB_BYTES);

		arena->slab_size = slab_size;
		if (size > slab_size / 2)
			return add_slab(arena, size);
		arena->next = add_slab(arena, slab_size);
		arena->left = slab_size;
	}

	void *memory = arena->next;

	arena->next += size;
	arena->left -= size;
	return memory;
}

void *ks_arena_copy(struct ks_arena *arena, const void *data, size_t size)
{
	void *copy = ks_arena_alloc(arena, size + 1);

	return size ? memcpy(copy, data, size) : copy;
}

char *ks_arena_strdup(struct ks_arena *arena, const char *text)
{
	return ks_arena_copy(arena, text, strlen(text));
}

char *ks_arena_vformat(struct ks_arena *arena, const char *fmt, va_list args)
{
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	return ks_arena_strdup(arena, text);
}

char *ks_arena_format(struct ks_arena *arena, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	char *text = ks_arena_vformat(arena, fmt, args);

	va_end(args);
	return text;
}
