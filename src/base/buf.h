/* buf.h - a growing run of bytes, the cursor's counterpart for writing. All zeroes is empty. */
#pragma once
#include "base/bytes.h"
#include "base/vec.h"

struct ks_buf {
	uint8_t *items;
	size_t len, cap;
	bool swap; /* write integers in the other byte order */
};

/* The buffer is empty afterwards, and can be used again. */
void ks_buf_fini(struct ks_buf *buf);

/* Frees the unused capacity. */
void ks_buf_shrink(struct ks_buf *buf);

/* Appends @size zeroes, and returns them. They move when the buffer next grows. */
uint8_t *ks_buf_zeroes(struct ks_buf *buf, size_t size);
void ks_buf_put(struct ks_buf *buf, const void *data, size_t size);
/* Appends @text with its NUL. */
void ks_buf_string(struct ks_buf *buf, const char *text);
/* Appends formatted text without a NUL; ks_buf_text() adds one. */
KS_PRINTF(2, 3) void ks_buf_format(struct ks_buf *buf, const char *fmt, ...);
/* Returns the content as a string, which is valid until the buffer changes. */
char *ks_buf_text(struct ks_buf *buf);
/* Appends zeroes until the bytes since @start are a multiple of @unit. */
void ks_buf_pad(struct ks_buf *buf, size_t start, size_t unit);

static inline void ks_buf_u8(struct ks_buf *buf, uint8_t value)
{
	KS_VEC_PUSH(buf, value);
}

static inline void ks_buf_u16(struct ks_buf *buf, uint16_t value)
{
	ks_store_u16(ks_buf_zeroes(buf, 2), value, buf->swap);
}

static inline void ks_buf_u32(struct ks_buf *buf, uint32_t value)
{
	ks_store_u32(ks_buf_zeroes(buf, 4), value, buf->swap);
}

static inline void ks_buf_s32(struct ks_buf *buf, int32_t value)
{
	ks_buf_u32(buf, (uint32_t)value);
}

static inline void ks_buf_u64(struct ks_buf *buf, uint64_t value)
{
	ks_store_u64(ks_buf_zeroes(buf, 8), value, buf->swap);
}
