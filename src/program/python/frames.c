#include "program/python/frames.h"

#include "program/abi.h"
#include "program/python/chain.h"

#define REPLACEMENT_CHARACTER 0xfffd

static bool item_at(struct ks_span chain, size_t at, struct ks_python_item *out)
{
	if (at > chain.len || chain.len - at < sizeof(*out))
		return false;
	memcpy(out, chain.data + at, sizeof(*out));
	return out->size <= chain.len - at - sizeof(*out);
}

static bool text_at(struct ks_span chain, size_t at, struct ks_python_text *out)
{
	struct ks_python_item item;

	if (!item_at(chain, at, &item) || item.kind != KS_PYTHON_TEXT)
		return false;
	*out = (struct ks_python_text){ { chain.data + at + sizeof(item), item.size },
					item.char_bytes };
	return item.char_bytes == 1 || item.char_bytes == 2 || item.char_bytes == 4;
}

/* Returns the first frame from @index on that holds @address, or @count. */
static size_t frame_holding(const struct ks_python_native_frame *native, size_t index, size_t count,
			    uint64_t address)
{
	for (; index + 1 < count; index++)
		if (native[index].sp && native[index].sp <= address &&
		    address < native[index + 1].sp)
			return index;
	return count;
}

size_t ks_python_frames(struct ks_span chain, const struct ks_python_native_frame *native,
			size_t native_count, struct ks_python_frame *out, size_t room)
{
	size_t count = 0, placed = 0, next_native = 0;
	struct ks_python_item item;

	for (size_t at = 0; item_at(chain, at, &item);
	     at += sizeof(item) + KS_ALIGN_UP((size_t)item.size, 8)) {
		if (item.kind == KS_PYTHON_FRAME) {
			if (count == room)
				break;
			if (!text_at(chain, item.name_at, &out[count].name) ||
			    !text_at(chain, item.file_at, &out[count].file))
				return 0;
			count++;
		} else if (item.kind == KS_PYTHON_END_OF_RUN) {
			size_t index =
				frame_holding(native, next_native, native_count, item.address);

			/* A run may lie beyond the end of a native stack that was cut. */
			if (index == native_count)
				return placed && item.address >= native[native_count - 1].sp
					       ? placed
					       : 0;
			if (!native[index].is_in_interpreter)
				return 0;
			while (placed < count)
				out[placed++].native = index;
			next_native = index + 1;
		}
	}
	return placed;
}

static void put_character(struct ks_buf *out, uint32_t code)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };

	/* Python stands in a surrogate for each byte of a path that is not UTF-8. */
	if (!code || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		code = REPLACEMENT_CHARACTER;

	int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	ks_buf_u8(out, (uint8_t)(leads[more] | code >> 6 * more));
	while (more--)
		ks_buf_u8(out, 0x80 | (code >> 6 * more & 0x3f));
}

char *ks_python_text_utf8(struct ks_buf *out, struct ks_python_text text)
{
	for (size_t at = 0; at + text.char_bytes <= text.bytes.len; at += text.char_bytes)
		put_character(out, (uint32_t)ks_little_uint(text.bytes.data + at, text.char_bytes));
	if (text.bytes.len == KS_PYTHON_TEXT_BYTES)
		ks_buf_put(out, "...", 3);
	return ks_buf_text(out);
}
