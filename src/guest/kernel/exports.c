#include "guest/kernel/exports.h"

#include "guest/kernel/kernel.h"

#define MAX_TABLE_BYTES ((size_t)1 << 20)
#define MAX_NAMES_BYTES ((size_t)4 << 20)
#define MAX_NAME_BYTES 512
#define MIN_IMAGE_EXPORTS 16
/* Entries that hold distances have 8 bytes, and from Linux 5.4 four more for a namespace. */
#define MAX_RELATIVE_BYTES 12

enum field { VALUE, NAME };

static uint64_t field_of(const uint8_t *entry, uint64_t gva, size_t entry_bytes, enum field field)
{
	size_t at = 4 * (size_t)field;

	if (entry_bytes > MAX_RELATIVE_BYTES)
		return ks_guest_uint(entry + 2 * at, 8);
	return gva + at + (uint64_t)(int64_t)(int32_t)ks_guest_uint(entry + at, 4);
}

static bool read_bytes(const struct ks_guest_kernel *kernel, struct ks_vspace *space, uint64_t gva,
		       size_t size, struct ks_buf *out)
{
	uint8_t *to = ks_buf_zeroes(out, size);

	return space ? ks_vspace_read(space, gva, to, size)
		     : ks_guest_image_read(kernel, gva, to, size);
}

/* Nothing tells where the last name ends, and the page after it may not be mapped. */
static bool read_names(const struct ks_guest_kernel *kernel, struct ks_vspace *space,
		       uint64_t first, uint64_t last, struct ks_buf *out)
{
	if (last - first > MAX_NAMES_BYTES ||
	    !read_bytes(kernel, space, first, last - first + 1, out))
		return false;
	while (out->items[out->len - 1])
		if (first + out->len - last > MAX_NAME_BYTES ||
		    !read_bytes(kernel, space, first + out->len, 1, out))
			return false;
	return true;
}

void ks_exports_read(const struct ks_guest_kernel *kernel, struct ks_vspace *space,
		     struct ks_exports exports, struct ks_kallsyms_list *out)
{
	size_t step = exports.entry_bytes, size = exports.count * step;
	uint64_t first = UINT64_MAX, last = 0;
	KS_SCOPED(ks_buf) table = { 0 };

	if (!size || size > MAX_TABLE_BYTES || step < 8 ||
	    (step > MAX_RELATIVE_BYTES && step < 16) ||
	    !read_bytes(kernel, space, exports.gva, size, &table))
		return;
	for (size_t at = 0; at < size; at += step) {
		uint64_t name = field_of(table.items + at, exports.gva + at, step, NAME);

		first = KS_MIN(first, name);
		last = KS_MAX(last, name);
	}
	if (!read_names(kernel, space, first, last, &out->names))
		return;
	for (size_t at = 0; at < size; at += step) {
		struct ks_kallsyms_entry *entry = KS_VEC_ADD(&out->entries);

		entry->address = field_of(table.items + at, exports.gva + at, step, VALUE);
		entry->name_at =
			(uint32_t)(field_of(table.items + at, exports.gva + at, step, NAME) -
				   first);
		entry->name_len =
			(uint16_t)strnlen(ks_kallsyms_entry_name(out, entry), MAX_NAME_BYTES);
	}
}

/* All names lie together, after the table. No value does, and what surrounds the table seldom. */
struct ks_exports ks_exports_around(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	const size_t middle = MAX_TABLE_BYTES / 2;
	KS_AUTO_FREE uint8_t *bytes = ks_realloc(NULL, MAX_TABLE_BYTES, 1);
	uint64_t start = gva - middle;

	ks_ram_read_some(&kernel->ram, start - kernel->image_offset, bytes, MAX_TABLE_BYTES);

	uint64_t known = field_of(bytes + middle, gva, 8, NAME), names = known - middle;

	for (size_t step = MAX_RELATIVE_BYTES; step >= 8; step -= 4) {
		size_t bounds[2];

		for (int up = 0; up < 2; up++) {
			size_t at = bounds[up] = middle;

			while ((at += up ? step : -step) < MAX_TABLE_BYTES - step &&
			       ks_guest_uint(bytes + at + 4, 4) &&
			       field_of(bytes + at, start + at, step, NAME) > start + at + step &&
			       field_of(bytes + at, start + at, step, NAME) - names <
				       MAX_TABLE_BYTES)
				bounds[up] = at;
		}

		size_t count = (bounds[1] - bounds[0]) / step + 1;

		if (count >= MIN_IMAGE_EXPORTS)
			return (struct ks_exports){ start + bounds[0], (uint32_t)count,
						    (uint32_t)step };
	}
	return (struct ks_exports){ 0 };
}
