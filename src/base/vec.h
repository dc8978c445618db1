/* vec.h - a growing array of any type. All zeroes is an empty one; free(vec.items) ends it. */
#pragma once
#include <string.h>

#include "base/alloc.h"

#define KS_VEC(type)                                                                               \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t len, cap;                                                                   \
	}

/* Growing moves the items. These macros evaluate @vec more than once. */
#define KS_VEC_RESERVE(vec, total)                                                                 \
	do {                                                                                       \
		size_t total_ = (total);                                                           \
		if (KS_UNLIKELY(total_ > (vec)->cap)) {                                            \
			(vec)->cap = KS_MAX(total_, 2 * (vec)->cap + 4);                           \
			(vec)->items =                                                             \
				ks_realloc((vec)->items, (vec)->cap, sizeof(*(vec)->items));       \
		}                                                                                  \
	} while (0)

#define KS_VEC_PUSH(vec, ...)                                                                      \
	do {                                                                                       \
		KS_VEC_RESERVE(vec, (vec)->len + 1);                                               \
		KS_ASSUME((vec)->items);                                                           \
		(vec)->items[(vec)->len] = __VA_ARGS__;                                            \
		(vec)->len++;                                                                      \
	} while (0)

/* Appends a cleared item, and yields a pointer to it. */
#define KS_VEC_ADD(vec)                                                                            \
	({                                                                                         \
		KS_VEC_RESERVE(vec, (vec)->len + 1);                                               \
		memset(&(vec)->items[(vec)->len], 0, sizeof(*(vec)->items));                       \
		&(vec)->items[(vec)->len++];                                                       \
	})

/* Declares @item, which points to each item in turn. */
#define KS_VEC_FOR_EACH(item, vec)                                                                 \
	for (__auto_type item = (vec)->items; item && item < (vec)->items + (vec)->len; item++)

/* Drops the items for which @condition, in which @item points to each, is false. */
#define KS_VEC_KEEP(item, vec, condition)                                                          \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		KS_VEC_FOR_EACH(item, vec)                                                         \
			if (condition)                                                             \
				(vec)->items[kept_++] = *item;                                     \
		(vec)->len = kept_;                                                                \
	} while (0)

/* Defines a function for qsort() that puts items in ascending order of one member. */
#define KS_DEFINE_ORDER(name, type, member)                                                        \
	static int name(const void *a, const void *b)                                              \
	{                                                                                          \
		return KS_COMPARE(((const type *)a)->member, ((const type *)b)->member);           \
	}

#define KS_VEC_SORT(vec, compare)                                                                  \
	do {                                                                                       \
		if ((vec)->len > 1)                                                                \
			qsort((vec)->items, (vec)->len, sizeof(*(vec)->items), compare);           \
	} while (0)

/* A list of strings, which it does not own. */
struct ks_strings {
	const char **items;
	size_t len, cap;
};

/* A list of pids, CPUs or the like. */
struct ks_ints {
	int32_t *items;
	size_t len, cap;
};

static inline void ks_strings_fini(struct ks_strings *list)
{
	free(list->items);
}

static inline void ks_ints_fini(struct ks_ints *list)
{
	free(list->items);
}

static inline bool ks_strings_contain(const struct ks_strings *list, const char *text)
{
	for (size_t i = 0; text && i < list->len; i++)
		if (!strcmp(list->items[i], text))
			return true;
	return false;
}

static inline bool ks_ints_contain(const struct ks_ints *list, int32_t value)
{
	for (size_t i = 0; i < list->len; i++)
		if (list->items[i] == value)
			return true;
	return false;
}
