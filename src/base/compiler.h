/* compiler.h - attributes and small macros that every file uses. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KS_MUST_CHECK __attribute__((warn_unused_result))
#define KS_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))
#define KS_COLD __attribute__((cold))
#define KS_UNUSED __attribute__((unused))
#define KS_ALWAYS_INLINE inline __attribute__((always_inline))
#define KS_NOINLINE __attribute__((noinline))
#define KS_LIKELY(x) __builtin_expect(!!(x), 1)
#define KS_UNLIKELY(x) __builtin_expect(!!(x), 0)

/* States a fact that the static analyzer cannot work out. UBSan builds check it. */
#define KS_ASSUME(x) ((x) ? (void)0 : __builtin_unreachable())

#define KS_ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

/* These four macros evaluate their arguments twice. */
#define KS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define KS_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define KS_ALIGN_UP(n, to) (((n) + (to)-1) / (to) * (to))

#define KS_NS_PER_US UINT64_C(1000)
#define KS_NS_PER_MS UINT64_C(1000000)
#define KS_NS_PER_S UINT64_C(1000000000)

/*
 * Scope guards. KS_DEFINE_AUTO(ks_thing) stands beside ks_thing_free(), which must accept
 * NULL; then `KS_AUTO(ks_thing) thing = ...` is a pointer that is freed on every way out.
 * KS_TAKE(thing) hands it on instead. KS_SCOPED(ks_thing) is a value that ks_thing_fini() ends.
 */
#define KS_DEFINE_AUTO(type)                                                                       \
	static inline KS_UNUSED void type##_auto_free(struct type **ptr)                           \
	{                                                                                          \
		type##_free(*ptr);                                                                 \
	}
#define KS_AUTO(type) __attribute__((cleanup(type##_auto_free))) struct type *
#define KS_SCOPED(type) __attribute__((cleanup(type##_fini))) struct type
#define KS_TAKE(ptr)                                                                               \
	({                                                                                         \
		__auto_type taken_ = (ptr);                                                        \
		(ptr) = NULL;                                                                      \
		taken_;                                                                            \
	})
