/* bytes.h - unaligned loads and stores. With @swap they use the opposite byte order to ours. */
#pragma once
#include <string.h>

#include "base/compiler.h"

#define KS_HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

#define KS_DEFINE_ACCESS(bits)                                                                     \
	static KS_ALWAYS_INLINE uint##bits##_t ks_load_u##bits(const void *at, bool swap)          \
	{                                                                                          \
		uint##bits##_t raw;                                                                \
		memcpy(&raw, at, sizeof(raw));                                                     \
		return swap ? __builtin_bswap##bits(raw) : raw;                                    \
	}                                                                                          \
	static KS_ALWAYS_INLINE void ks_store_u##bits(void *at, uint##bits##_t value, bool swap)   \
	{                                                                                          \
		uint##bits##_t raw = swap ? __builtin_bswap##bits(value) : value;                  \
		memcpy(at, &raw, sizeof(raw));                                                     \
	}

KS_DEFINE_ACCESS(16)
KS_DEFINE_ACCESS(32)
KS_DEFINE_ACCESS(64)

/* Loads an unsigned integer of 1, 2, 4 or 8 bytes. Any other @size gives 0. */
static inline uint64_t ks_load_uint(const uint8_t *at, size_t size, bool swap)
{
	if (size == 4)
		return ks_load_u32(at, swap);
	if (size == 8)
		return ks_load_u64(at, swap);
	if (size == 2)
		return ks_load_u16(at, swap);
	return size == 1 ? *at : 0;
}

/* Borrowed bytes. */
struct ks_span {
	const uint8_t *data;
	size_t len;
};
