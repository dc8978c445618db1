#include "base/buf.h"

void ks_buf_fini(struct ks_buf *buf)
{
	free(buf->items);
	*buf = (struct ks_buf){ .swap = buf->swap };
}

void ks_buf_shrink(struct ks_buf *buf)
{
	buf->cap = buf->len + 1;
	buf->items = ks_realloc(buf->items, buf->cap, 1);
}

/* One spare byte is always kept, for the NUL of ks_buf_text(). */
static uint8_t *extend(struct ks_buf *buf, size_t size)
{
	KS_VEC_RESERVE(buf, buf->len + size + 1);
	buf->len += size;
	return buf->items + buf->len - size;
}

uint8_t *ks_buf_zeroes(struct ks_buf *buf, size_t size)
{
	return memset(extend(buf, size), 0, size);
}

void ks_buf_put(struct ks_buf *buf, const void *data, size_t size)
{
	if (size)
		memcpy(extend(buf, size), data, size);
}

void ks_buf_string(struct ks_buf *buf, const char *text)
{
	ks_buf_put(buf, text, strlen(text) + 1);
}

void ks_buf_format(struct ks_buf *buf, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	KS_AUTO_FREE char *text = ks_vformat(fmt, args);

	va_end(args);
	ks_buf_put(buf, text, strlen(text));
}

char *ks_buf_text(struct ks_buf *buf)
{
	*extend(buf, 0) = '\0';
	return (char *)buf->items;
}

void ks_buf_pad(struct ks_buf *buf, size_t start, size_t unit)
{
	size_t used = buf->len - start;

	ks_buf_zeroes(buf, KS_ALIGN_UP(used, unit) - used);
}
