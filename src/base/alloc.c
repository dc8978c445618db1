#include "base/alloc.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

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
