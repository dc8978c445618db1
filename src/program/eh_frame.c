#include "program/eh_frame.h"

#include <dwarf.h>
#include <elf.h>

/* The fields of a CIE or FDE that come before its instructions fit in this many bytes. */
#define HEAD_BYTES 64
#define USUAL_HEAD_BYTES 12 /* of .eh_frame_hdr */
#define PAGE_BYTES 4096
#define MAX_HOLES 32 /* pages that one step of a search skips */
#define MAX_INDEXED_FDES (1u << 18)
/* Every linker writes the entries of .eh_frame_hdr in this encoding. */
#define TABLE_ENCODING (DW_EH_PE_datarel | DW_EH_PE_sdata4)

struct entry {
	uint64_t start_address, fde_offset;
};

/* A static program has no .eh_frame_hdr, so we make our own table from .eh_frame. */
struct ks_fde_index {
	KS_VEC(struct entry) entries;
	uint64_t next_offset, end_offset; /* the part of the section that is still to be read */
	uint64_t tried_serial;
};

static uint64_t read_leb(struct ks_cursor *cur, bool is_signed)
{
	uint64_t value = 0;

	for (unsigned int shift = 0; shift < 64;) {
		uint8_t byte = ks_cursor_u8(cur);

		value |= (uint64_t)(byte & 0x7f) << shift;
		shift += 7;
		if (!(byte & 0x80))
			return is_signed && byte & 0x40 && shift < 64 ? value | UINT64_MAX << shift
								      : value;
	}
	ks_cursor_give_up(cur);
	return 0;
}

uint64_t ks_cursor_uleb(struct ks_cursor *cur)
{
	return read_leb(cur, false);
}

int64_t ks_cursor_sleb(struct ks_cursor *cur)
{
	return (int64_t)read_leb(cur, true);
}

int64_t ks_cursor_signed(struct ks_cursor *cur, size_t size)
{
	size_t unused_bits = 64 - 8 * size;

	return (int64_t)(ks_cursor_uint(cur, size) << unused_bits) >> unused_bits;
}

/* @base_address is that of the cursor's first byte. */
static uint64_t read_pointer(struct ks_cursor *cur, uint8_t encoding, uint64_t base_address)
{
	uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? base_address + cur->pos : 0;
	bool is_signed = encoding & DW_EH_PE_signed;
	unsigned int form = encoding & 7;

	if (form > DW_EH_PE_udata8 || (encoding & 0x70) > DW_EH_PE_pcrel) {
		ks_cursor_give_up(cur);
		return 0;
	}
	if (form == DW_EH_PE_uleb128)
		return base + read_leb(cur, is_signed);

	size_t size = form == DW_EH_PE_absptr ? 8 : (size_t)1 << (form - 1);

	return base +
	       (is_signed ? (uint64_t)ks_cursor_signed(cur, size) : ks_cursor_uint(cur, size));
}

/* The start of a CIE or an FDE. The cursor stands after the length and the id. */
struct record {
	uint64_t offset, end_offset;
	uint32_t id; /* 0 in a CIE; in an FDE, how far before this field its CIE lies */
	struct ks_cursor cur;
	uint8_t bytes[HEAD_BYTES];
};

static bool read_record(struct ks_image *image, uint64_t offset, struct record *out)
{
	if (!ks_image_read(image, offset, out->bytes, 4))
		return false;

	uint64_t size = 4 + ks_little_uint(out->bytes, 4);

	out->offset = offset;
	out->end_offset = offset + size;
	out->cur = ks_cursor_over(out->bytes, KS_MIN(size, HEAD_BYTES), KS_HOST_IS_BIG_ENDIAN);
	if (!ks_image_read(image, offset, out->bytes, out->cur.len))
		return false;
	ks_cursor_u32(&out->cur);
	out->id = ks_cursor_u32(&out->cur);
	return !out->cur.failed;
}

/* Returns the encoding of the FDEs' addresses. */
static uint8_t read_augmentation(struct ks_cursor *cie, const char *letters, struct ks_fde *out)
{
	struct ks_cursor data = ks_cursor_part(cie, ks_cursor_uleb(cie));
	uint8_t encoding = DW_EH_PE_absptr;

	for (; *letters; letters++) {
		if (*letters == 'R')
			encoding = ks_cursor_u8(&data);
		else if (*letters == 'P')
			read_pointer(&data, ks_cursor_u8(&data) & 0x0f, 0);
		else if (*letters == 'L')
			ks_cursor_u8(&data);
		out->is_signal_frame |= *letters == 'S';
	}
	if (data.failed)
		ks_cursor_give_up(cie);
	return encoding;
}

static bool read_fde(struct ks_image *image, struct record *fde, struct ks_fde *out)
{
	struct record cie;

	if (!fde->id || !read_record(image, fde->offset + 4 - fde->id, &cie) || cie.id)
		return false;

	uint8_t version = ks_cursor_u8(&cie.cur), encoding = DW_EH_PE_absptr;
	const char *letters = ks_cursor_string(&cie.cur);

	*out = (struct ks_fde){ .code_factor = ks_cursor_uleb(&cie.cur) };
	out->data_factor = ks_cursor_sleb(&cie.cur);
	out->return_register = version == 1 ? ks_cursor_u8(&cie.cur) : ks_cursor_uleb(&cie.cur);
	if (*letters == 'z')
		encoding = read_augmentation(&cie.cur, letters + 1, out);
	out->initial.offset = cie.offset + cie.cur.pos;
	out->initial.size = cie.end_offset - out->initial.offset;

	uint64_t address =
		read_pointer(&fde->cur, encoding, ks_image_address_of(image, fde->offset));

	out->start = ks_image_offset_of(image, address);
	out->end = out->start + read_pointer(&fde->cur, encoding & 0x0f, 0);
	if (*letters == 'z')
		ks_cursor_bytes(&fde->cur, ks_cursor_uleb(&fde->cur));
	out->own.offset = fde->offset + fde->cur.pos;
	out->own.size = fde->end_offset - out->own.offset;
	return (version == 1 || version == 3) && (!*letters || *letters == 'z') &&
	       !cie.cur.failed && !fde->cur.failed && out->start < out->end &&
	       out->end <= image->source.size;
}

/* The table of .eh_frame_hdr. */
struct search_table {
	uint64_t offset, count, base_address;
};

static bool find_table(struct ks_image *image, const struct ks_image_part *header,
		       struct search_table *out)
{
	uint8_t bytes[4 + 2 * 8];
	struct ks_cursor cur = ks_cursor_over(
		bytes, ks_image_read_some(image, header->offset, bytes, sizeof(bytes)),
		KS_HOST_IS_BIG_ENDIAN);

	/* Where its first page is a hole, take the lengths that every linker uses. */
	if (!cur.len && header->size >= USUAL_HEAD_BYTES) {
		*out = (struct search_table){ header->offset + USUAL_HEAD_BYTES,
					      (header->size - USUAL_HEAD_BYTES) / 8,
					      header->address };
		return true;
	}
	if (!ks_cursor_bytes(&cur, 4) || bytes[0] != 1 || bytes[3] != TABLE_ENCODING)
		return false;
	read_pointer(&cur, bytes[1], header->address);
	out->count = read_pointer(&cur, bytes[2], header->address);
	out->count = KS_MIN(out->count, header->size / 8);
	out->offset = header->offset + cur.pos;
	out->base_address = header->address;
	return true;
}

static bool read_entry(struct ks_image *image, const struct search_table *table, uint64_t index,
		       struct entry *out)
{
	uint8_t bytes[8];
	struct ks_cursor pair = ks_cursor_over(bytes, sizeof(bytes), KS_HOST_IS_BIG_ENDIAN);

	if (index >= table->count ||
	    !ks_image_read(image, table->offset + 8 * index, bytes, sizeof(bytes)))
		return false;
	out->start_address = table->base_address + (uint64_t)ks_cursor_signed(&pair, 4);
	out->fde_offset = ks_image_offset_of(image, table->base_address +
							    (uint64_t)ks_cursor_signed(&pair, 4));
	return true;
}

/*
 * Finds the last readable entry that starts at or below @address. *@next_address is where the entry
 * after it starts, if that can be read.
 */
static bool search_header(struct ks_image *image, const struct ks_image_part *header,
			  uint64_t address, struct entry *out, uint64_t *next_address)
{
	struct search_table table;
	struct entry entry;
	uint64_t low = 0;

	if (!find_table(image, header, &table))
		return false;
	for (uint64_t high = table.count; low < high;) {
		uint64_t middle = low + (high - low) / 2, probe = middle;
		int holes = 0;
		bool is_read;

		/* A hole must not hide the entries beyond it, so go on with the next page's first.
		 */
		while (!(is_read = read_entry(image, &table, probe, &entry)) &&
		       holes++ < MAX_HOLES &&
		       (probe += (PAGE_BYTES - (table.offset + 8 * probe) % PAGE_BYTES + 7) / 8) <
			       high)
			;
		if (is_read && entry.start_address <= address) {
			*out = entry;
			low = probe + 1;
		} else {
			high = middle;
		}
	}
	if (low && read_entry(image, &table, low, &entry))
		*next_address = entry.start_address;
	return low;
}

KS_DEFINE_ORDER(compare_starts, struct entry, start_address)

/* Reads .eh_frame up to the next hole. A later call goes on from there. */
static void extend_index(struct ks_image *image, struct ks_fde_index *index)
{
	struct ks_image_part section;
	struct record record;
	struct ks_fde fde;
	size_t sorted = index->entries.len;

	if (!index->end_offset && ks_image_section_named(image, ".eh_frame", &section)) {
		index->next_offset = section.offset;
		index->end_offset = section.offset + section.size;
	}
	while (index->next_offset < index->end_offset && index->entries.len < MAX_INDEXED_FDES &&
	       read_record(image, index->next_offset, &record)) {
		uint64_t misses = image->misses;

		if (read_fde(image, &record, &fde))
			KS_VEC_PUSH(&index->entries,
				    (struct entry){ ks_image_address_of(image, fde.start),
						    record.offset });
		else if (image->misses != misses)
			break;
		index->next_offset = record.end_offset;
	}
	if (index->entries.len > sorted)
		KS_VEC_SORT(&index->entries, compare_starts);
}

static bool search_index(struct ks_image *image, uint64_t address, struct entry *out)
{
	struct ks_fde_index *index = image->fdes = image->fdes ?: KS_NEW(struct ks_fde_index);

	if (index->tried_serial != image->serial)
		extend_index(image, index);
	index->tried_serial = image->serial;

	const struct entry *entry = index->entries.items;
	size_t count = index->entries.len;

	if (!count || address < entry->start_address)
		return false;
	for (size_t half; (half = count / 2); count -= half)
		entry += entry[half].start_address <= address ? half : 0;
	*out = *entry;
	return true;
}

bool ks_fde_find(struct ks_image *image, uint64_t offset, struct ks_fde *out)
{
	const struct ks_image_part *header = ks_image_segment(image, PT_GNU_EH_FRAME);
	uint64_t address = ks_image_address_of(image, offset), next_address = 0;
	struct record record;
	struct entry entry;

	*out = (struct ks_fde){ 0 };
	if (address == KS_NOT_IN_IMAGE ||
	    !(header ? search_header(image, header, address, &entry, &next_address)
		     : search_index(image, address, &entry)))
		return false;

	uint64_t misses = image->misses;

	if (read_record(image, entry.fde_offset, &record) && read_fde(image, &record, out) &&
	    offset >= out->start && offset < out->end)
		return true;
	*out = (struct ks_fde){ 0 };
	if (image->misses != misses && address - entry.start_address <= offset &&
	    next_address > address) {
		out->start = offset - (address - entry.start_address);
		out->end = offset + (next_address - address);
	}
	return false;
}

size_t ks_fde_index_bytes(const struct ks_fde_index *index)
{
	return index ? sizeof(*index) + index->entries.cap * sizeof(*index->entries.items) : 0;
}

void ks_fde_index_free(struct ks_fde_index *index)
{
	if (index)
		free(index->entries.items);
	free(index);
}
