/*
 * cursor.h - the one way to parse untrusted bytes.
 *
 * A read past the end yields zero or an empty string, and so does every read after it. So a
 * parser reads a whole structure, and asks ks_cursor_check() once before it trusts the values.
 */
#pragma once
#include "base/bytes.h"
#include "base/error.h"

struct ks_cursor {
	const uint8_t *data; /* borrowed */
	size_t len, pos;     /* pos <= len, always */
	bool swap;	     /* the writer's byte order is not ours */
	bool failed;
};

static inline struct ks_cursor ks_cursor_over(const void *data, size_t len, bool swap)
{
	return (struct ks_cursor){ .data = data ?: "", .len = data ? len : 0, .swap = swap };
}

static inline size_t ks_cursor_left(const struct ks_cursor *cur)
{
	return cur->len - cur->pos;
}

static inline void ks_cursor_give_up(struct ks_cursor *cur)
{
	cur->failed = true;
	cur->len = cur->pos;
}

/* Fails if any read has failed. @what names the structure in the message. */
static inline KS_MUST_CHECK int ks_cursor_check(const struct ks_cursor *cur, const char *what,
						struct ks_error *err)
{
	if (KS_LIKELY(!cur->failed))
		return 0;
	return ks_fail(err, -EBADMSG, "%s is cut short or malformed at its byte %zu", what,
		       cur->pos);
}

/* Steps over @size bytes and returns them, or NULL. */
static inline const uint8_t *ks_cursor_bytes(struct ks_cursor *cur, uint64_t size)
{
	if (KS_UNLIKELY(size > ks_cursor_left(cur))) {
		ks_cursor_give_up(cur);
		return NULL;
	}
	cur->pos += size;
	return cur->data + cur->pos - size;
}

/* Returns @count if that many items of @item_size fit in the rest. Otherwise the cursor fails. */
static inline size_t ks_cursor_bound(struct ks_cursor *cur, uint64_t count, size_t item_size)
{
	uint64_t size;

	if (KS_LIKELY(!__builtin_mul_overflow(count, item_size, &size) &&
		      size <= ks_cursor_left(cur)))
		return count;
	ks_cursor_give_up(cur);
	return 0;
}

static inline const uint8_t *ks_cursor_array(struct ks_cursor *cur, uint64_t count,
					     size_t item_size)
{
	return ks_cursor_bytes(cur, ks_cursor_bound(cur, count, item_size) * item_size);
}

/* Steps over @size bytes, and returns a cursor that cannot stray out of them. */
static inline struct ks_cursor ks_cursor_part(struct ks_cursor *cur, uint64_t size)
{
	struct ks_cursor part = ks_cursor_over(ks_cursor_bytes(cur, size), size, cur->swap);

	part.failed = cur->failed;
	return part;
}

static inline uint64_t ks_cursor_uint(struct ks_cursor *cur, size_t size)
{
	const uint8_t *at = ks_cursor_bytes(cur, size);

	return at ? ks_load_uint(at, size, cur->swap) : 0;
}

static inline uint8_t ks_cursor_u8(struct ks_cursor *cur)
{
	return (uint8_t)ks_cursor_uint(cur, 1);
}

static inline uint16_t ks_cursor_u16(struct ks_cursor *cur)
{
	return (uint16_t)ks_cursor_uint(cur, 2);
}

static inline uint32_t ks_cursor_u32(struct ks_cursor *cur)
{
	return (uint32_t)ks_cursor_uint(cur, 4);
}

static inline int32_t ks_cursor_s32(struct ks_cursor *cur)
{
	return (int32_t)ks_cursor_u32(cur);
}

static inline uint64_t ks_cursor_u64(struct ks_cursor *cur)
{
	return ks_cursor_uint(cur, 8);
}

/* Reads a NUL-terminated string. The result points into the cursor's bytes. */
static inline const char *ks_cursor_string(struct ks_cursor *cur)
{
	const char *text = (const char *)cur->data + cur->pos;

	return ks_cursor_bytes(cur, strnlen(text, ks_cursor_left(cur)) + 1) ? text : "";
}
