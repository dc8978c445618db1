#include "guest/memory/paging.h"

#define MAX_STRUCT_BYTES 4096
#define MAX_SKIPPED_ENTRIES 512

void ks_vspace_forget(struct ks_vspace *space)
{
	memset(space->recent, 0, sizeof(space->recent));
}

static uint64_t low_bits(uint64_t value, unsigned int count)
{
	return value & ((UINT64_C(1) << count) - 1);
}

static uint64_t entry_of(const struct ks_vspace *space, uint64_t table_gpa, uint64_t index)
{
	uint64_t upper = index - KS_HALF_ROOT_ENTRIES;

	if (space->upper_root && table_gpa == space->root_gpa && upper < KS_HALF_ROOT_ENTRIES &&
	    space->upper_root[upper])
		return space->upper_root[upper];
	return ks_ram_u64(space->ram, table_gpa + 8 * index);
}

/* *last_gpa tells the last table on the way, and *size_shift how much each of its entries maps. */
static uint64_t walk(const struct ks_vspace *space, uint64_t gva, unsigned int *size_shift,
		     uint64_t *last_gpa)
{
	const struct ks_paging *paging = space->paging;
	unsigned int page = paging->page_shift, step = page - 3, top = paging->address_bits;
	uint64_t table_gpa = space->root_gpa;

	for (unsigned int shift = page + (top - page - 1) / step * step;; shift -= step) {
		uint64_t entry = entry_of(space, table_gpa, low_bits(gva, top) >> shift);

		*last_gpa = table_gpa;
		*size_shift = shift;
		if (!(entry & 1))
			return KS_NO_GPA;
		table_gpa = entry & paging->frame_mask;
		if (shift == page || (entry & paging->block_mask) == paging->block_value)
			return table_gpa - low_bits(table_gpa, shift) + low_bits(gva, shift);
		top = shift;
	}
}

bool ks_vspace_lacks_table(const struct ks_vspace *space, uint64_t gva)
{
	unsigned int shift;
	uint64_t last_gpa;

	return walk(space, gva, &shift, &last_gpa) == KS_NO_GPA &&
	       ks_ram_absent_bytes(space->ram, last_gpa, 1);
}

uint64_t ks_vspace_next_candidate(const struct ks_vspace *space, uint64_t gva)
{
	uint8_t entries[MAX_SKIPPED_ENTRIES * 8];
	unsigned int shift;
	uint64_t table_gpa;
	size_t skipped = 0;

	/* A root table may be shorter than a page, and its upper half may have been replaced. */
	if (walk(space, gva, &shift, &table_gpa) == KS_NO_GPA && table_gpa != space->root_gpa) {
		unsigned int index_bits = space->paging->page_shift - 3;
		uint64_t next = low_bits(gva >> shift, index_bits) + 1;
		size_t count = KS_MIN((UINT64_C(1) << index_bits) - next, MAX_SKIPPED_ENTRIES);

		ks_ram_read_some(space->ram, table_gpa + 8 * next, entries, 8 * count);
		while (skipped < count && !(ks_guest_uint(entries + 8 * skipped, 8) & 1))
			skipped++;
	}
	return ((gva >> shift) + 1 + skipped) << shift;
}

static struct ks_translation *slot_of(struct ks_vspace *space, uint64_t gva, unsigned int shift)
{
	return &space->recent[(gva >> shift) % KS_ARRAY_LEN(space->recent)];
}

/* A kernel maps its heap in blocks, so one walk serves most of the structs that lie near it. */
uint64_t ks_vspace_translate(struct ks_vspace *space, uint64_t gva)
{
	if (!space->paging)
		return KS_NO_GPA;

	unsigned int page = space->paging->page_shift, block = 2 * page - 3, shift;
	struct ks_translation *known = slot_of(space, gva, block);

	if (gva - known->gva >= known->size)
		known = slot_of(space, gva, page);
	if (gva - known->gva < known->size)
		return known->gpa + (gva - known->gva);

	uint64_t last_gpa, gpa = walk(space, gva, &shift, &last_gpa);

	if (gpa != KS_NO_GPA)
		*slot_of(space, gva, KS_MIN(shift, block)) =
			(struct ks_translation){ gva - low_bits(gva, shift),
						 gpa - low_bits(gva, shift), UINT64_C(1) << shift };
	return gpa;
}

static size_t left_in_page(const struct ks_vspace *space, uint64_t gva)
{
	unsigned int shift = space->paging ? space->paging->page_shift : 12;

	return ((size_t)1 << shift) - low_bits(gva, shift);
}

bool ks_vspace_read(struct ks_vspace *space, uint64_t gva, void *to, size_t size)
{
	for (size_t done = 0, len; done < size; done += len, gva += len) {
		uint64_t gpa = ks_vspace_translate(space, gva);

		len = KS_MIN(size - done, left_in_page(space, gva));
		if (gpa == KS_NO_GPA || !ks_ram_read(space->ram, gpa, (uint8_t *)to + done, len))
			return false;
	}
	return true;
}

bool ks_vspace_read_buf(struct ks_vspace *space, uint64_t gva, size_t size, struct ks_buf *out)
{
	out->len = 0;
	if (ks_vspace_read(space, gva, ks_buf_zeroes(out, size), size))
		return true;
	/* The guest chose the size. Limits on memory count lengths, so keep no spare capacity. */
	ks_buf_fini(out);
	return false;
}

static uint64_t read_uint(struct ks_vspace *space, uint64_t gva, size_t size)
{
	uint8_t bytes[8];

	return ks_vspace_read(space, gva, bytes, size) ? ks_guest_uint(bytes, size) : 0;
}

uint64_t ks_vspace_u64(struct ks_vspace *space, uint64_t gva)
{
	return read_uint(space, gva, 8);
}

uint32_t ks_vspace_u32(struct ks_vspace *space, uint64_t gva)
{
	return (uint32_t)read_uint(space, gva, 4);
}

bool ks_vspace_members(struct ks_vspace *space, uint64_t gva, const uint32_t *offsets, size_t count,
		       uint64_t *out)
{
	uint8_t bytes[MAX_STRUCT_BYTES];
	size_t size = 0;

	for (size_t i = 0; i < count; i++)
		if (offsets[i] <= sizeof(bytes) - 8)
			size = KS_MAX(size, offsets[i] + 8);
	if (!ks_vspace_read(space, gva, bytes, size))
		return false;
	for (size_t i = 0; i < count; i++)
		out[i] = offsets[i] <= sizeof(bytes) - 8 ? ks_guest_uint(bytes + offsets[i], 8) : 0;
	return true;
}

size_t ks_vspace_string(struct ks_vspace *space, uint64_t gva, char *to, size_t room)
{
	size_t done = 0;

	/* Read page by page, since the page after the string's end may not be mapped. */
	while (done < room - 1) {
		size_t len = KS_MIN(room - 1 - done, left_in_page(space, gva + done));

		if (!ks_vspace_read(space, gva + done, to + done, len)) {
			done = 0;
			break;
		}

		size_t text = strnlen(to + done, len);

		done += text;
		if (text < len)
			break;
	}
	to[done] = '\0';
	return done;
}
