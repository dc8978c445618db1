#include "program/go_tables.h"

#include <elf.h>

#include "program/dynamic.h"
#include "program/eh_frame.h"
#include "program/names/exports.h"

#define HEADER_BYTES 72
#define MAX_FUNCTIONS (1u << 24)
#define MAX_PCSP_BYTES 16384
#define MAX_DATA_SEGMENTS 4
#define MAX_DATA_BYTES ((uint64_t)32 << 20)
#define DATA_RECORD_BYTES 256
/* From this size on, the linker may split the code, and offsets in the table are then not plain. */
#define SPLIT_TEXT_BYTES 0x7c00000

/* The runtime's moduledata begins with the addresses of the header and of the names. */
enum { MODULE_HEADER, MODULE_NAMES, MODULE_MAX_PC = 21, MODULE_TEXT, MODULE_WORDS };
enum { FLAG_TOP_FRAME = 1, FLAG_SP_WRITE = 2, FLAG_ASSEMBLY = 4 };

static const struct pclntab_format {
	uint32_t magic;
	uint8_t entry_size; /* 8 for an address, and 4 for an offset from the start of the code */
	uint8_t id_at;	    /* where a function's record has its number, and then its flags */
} formats[] = {
	{ 0xfffffffa, 8, 40 }, /* Go 1.16 */
	{ 0xfffffff0, 4, 36 }, /* Go 1.18 */
	{ 0xfffffff1, 4, 40 }, /* Go 1.20 */
};

struct pclntab {
	const struct pclntab_format *format;
	uint8_t pc_step;
	uint64_t count, base_address, end_address;
	struct ks_string_table names;
	uint64_t values_offset, functions_offset;
};

struct ks_go_tables {
	struct ks_image *image;
	struct pclntab table; /* has no format until it is found */
	uint64_t sought_serial;
	struct ks_table_scan data[MAX_DATA_SEGMENTS], relocations;
};

size_t ks_go_tables_bytes(const struct ks_go_tables *tables)
{
	if (!tables)
		return 0;

	size_t bytes = sizeof(*tables) + ks_table_scan_bytes(&tables->relocations);

	for (size_t i = 0; i < MAX_DATA_SEGMENTS; i++)
		bytes += ks_table_scan_bytes(&tables->data[i]);
	return bytes;
}

void ks_go_tables_free(struct ks_go_tables *tables)
{
	if (!tables)
		return;
	for (size_t i = 0; i < MAX_DATA_SEGMENTS; i++)
		ks_table_scan_fini(&tables->data[i]);
	ks_table_scan_fini(&tables->relocations);
	free(tables);
}

/* Reads where the function of @index starts, and where its record lies. */
static bool read_entry(struct ks_image *image, const struct pclntab *table, uint64_t index,
		       uint64_t *address, uint64_t *record_offset)
{
	size_t size = table->format->entry_size;
	uint8_t bytes[16];

	if (!ks_image_read(image, table->functions_offset + index * 2 * size, bytes, 2 * size))
		return false;
	*address = table->base_address + ks_little_uint(bytes, size);
	*record_offset = table->functions_offset + ks_little_uint(bytes + size, size);
	return true;
}

/* ---- Finding the tables ---- */

/* @text_address is where the code starts, or 0 to take the header's word, which Go 1.26 omits. */
static bool read_header(struct ks_image *image, uint64_t offset, uint64_t text_address,
			struct pclntab *out)
{
	uint8_t bytes[HEADER_BYTES];
	struct ks_cursor cur = ks_cursor_over(bytes, sizeof(bytes), KS_HOST_IS_BIG_ENDIAN);
	uint64_t record_offset;

	if (!ks_image_read(image, offset, bytes, sizeof(bytes)))
		return false;

	uint32_t magic = ks_cursor_u32(&cur);

	*out = (struct pclntab){ 0 };
	for (size_t i = 0; i < KS_ARRAY_LEN(formats); i++)
		if (formats[i].magic == magic)
			out->format = &formats[i];
	if (!out->format || ks_cursor_u16(&cur))
		return false;
	out->pc_step = ks_cursor_u8(&cur);
	if (ks_cursor_u8(&cur) != sizeof(uint64_t))
		return false;
	out->count = ks_cursor_u64(&cur);
	ks_cursor_u64(&cur); /* the number of source files */
	if (out->format->entry_size == 4) {
		uint64_t stated = ks_cursor_u64(&cur);

		out->base_address = text_address ?: stated;
		if (!out->base_address)
			return false;
	}
	out->names.offset = offset + ks_cursor_u64(&cur);
	out->names.size = offset + ks_cursor_u64(&cur) - out->names.offset;
	ks_cursor_u64(&cur); /* the names of source files */
	out->values_offset = offset + ks_cursor_u64(&cur);
	out->functions_offset = offset + ks_cursor_u64(&cur);
	return out->count <= MAX_FUNCTIONS &&
	       read_entry(image, out, out->count, &out->end_address, &record_offset);
}

static void try_section(struct ks_go_tables *tables, const char *name)
{
	struct ks_image_part section;
	struct pclntab table;

	if (!tables->table.format && ks_image_section_named(tables->image, name, &section) &&
	    read_header(tables->image, section.offset, 0, &table) &&
	    table.end_address - table.base_address < SPLIT_TEXT_BYTES)
		tables->table = table;
}

/* The names follow the header, after some padding. */
static bool may_begin_module(uint64_t header_address, uint64_t names_address)
{
	return names_address - header_address - 64 <= 64;
}

static void try_module(struct ks_go_tables *tables, const uint64_t words[MODULE_WORDS])
{
	struct ks_image *image = tables->image;
	struct pclntab table;

	if (read_header(image, ks_image_offset_of(image, words[MODULE_HEADER]), words[MODULE_TEXT],
			&table) &&
	    table.names.offset == ks_image_offset_of(image, words[MODULE_NAMES]) &&
	    table.end_address == words[MODULE_MAX_PC])
		tables->table = table;
}

/* A moduledata has a slice as its second member, and the length of that equals its capacity. */
static bool seek_module_in_data(void *context, const uint8_t *record, uint64_t offset)
{
	struct ks_go_tables *tables = context;
	uint64_t misses = tables->image->misses, words[MODULE_WORDS];
	uint8_t bytes[sizeof(words)];

	for (size_t at = 0; at < DATA_RECORD_BYTES && !tables->table.format; at += 8) {
		uint64_t first = ks_little_uint(record + at, 8);

		if (!first ||
		    (at + 8 < DATA_RECORD_BYTES &&
		     !may_begin_module(first, ks_little_uint(record + at + 8, 8))) ||
		    !ks_image_read(tables->image, offset + at, bytes, sizeof(bytes)))
			continue;
		for (size_t i = 0; i < MODULE_WORDS; i++)
			words[i] = ks_little_uint(bytes + 8 * i, 8);
		if (may_begin_module(first, words[MODULE_NAMES]) &&
		    words[MODULE_NAMES + 1] == words[MODULE_NAMES + 2])
			try_module(tables, words);
	}
	return tables->image->misses == misses;
}

/* lld leaves a PIE's pointers at zero. Their values are in its relocations, which are sorted. */
static bool seek_module_in_relocations(void *context, const uint8_t *record, uint64_t offset)
{
	struct ks_go_tables *tables = context;
	uint64_t misses = tables->image->misses, words[MODULE_WORDS] = { 0 };
	uint64_t start = KS_ELF_FIELD(record, Elf64_Rela, r_offset);
	uint8_t next[sizeof(Elf64_Rela)];

	words[MODULE_HEADER] = KS_ELF_FIELD(record, Elf64_Rela, r_addend);
	for (size_t i = 1;
	     i < MODULE_WORDS && !tables->table.format &&
	     ks_image_read(tables->image, offset + i * sizeof(next), next, sizeof(next));
	     i++) {
		uint64_t word = (KS_ELF_FIELD(next, Elf64_Rela, r_offset) - start) / 8;

		if (word >= MODULE_WORDS)
			break;
		words[word] = KS_ELF_FIELD(next, Elf64_Rela, r_addend);
		if (!may_begin_module(words[MODULE_HEADER], words[MODULE_NAMES]))
			break;
		/* The pointer to the names is followed by two words that are none. */
		if (word == MODULE_TEXT && !words[MODULE_NAMES + 1] && !words[MODULE_NAMES + 2])
			try_module(tables, words);
	}
	return tables->image->misses == misses;
}

/* The runtime writes to its moduledata, so that lies in data that stays writable. */
static struct ks_go_tables *new_tables(struct ks_image *image)
{
	const struct ks_image_part *relro = ks_image_segment(image, PT_GNU_RELRO);
	struct ks_go_tables *tables = KS_NEW(struct ks_go_tables);
	size_t count = 0;

	tables->image = image;
	KS_VEC_FOR_EACH(segment, &image->segments) {
		uint64_t start = segment->offset, end = start + segment->size;

		if (relro && start - relro->offset < relro->size)
			start = relro->offset + relro->size;
		if (segment->type != PT_LOAD || !(segment->flags & PF_W) || start >= end ||
		    count == MAX_DATA_SEGMENTS)
			continue;
		start -= start % DATA_RECORD_BYTES;
		ks_table_scan_init(&tables->data[count++], image, start,
				   KS_MIN(end - start, MAX_DATA_BYTES) + DATA_RECORD_BYTES - 1,
				   DATA_RECORD_BYTES);
	}
	return tables;
}

static bool has_go_note(struct ks_image *image)
{
	uint8_t notes[512];

	KS_VEC_FOR_EACH(segment, &image->segments) {
		size_t size = KS_MIN(segment->size, sizeof(notes));

		/* These bytes are the type and the owner of the note with Go's build id. */
		if (segment->type == PT_NOTE &&
		    ks_image_read(image, segment->offset, notes, size) &&
		    memmem(notes, size, "\4\0\0\0Go\0", 8))
			return true;
	}
	return false;
}

/*
 * Go's own linker makes no .eh_frame. Where a C linker has made a dynamic program, that exports the
 * entry from C into Go. This spares searching the data of a C program whose FDEs are in a hole.
 */
static bool may_be_go(struct ks_image *image)
{
	uint64_t misses = image->misses;
	struct ks_dynamic dynamic;

	return !ks_image_segment(image, PT_GNU_EH_FRAME) || has_go_note(image) ||
	       !ks_dynamic_read(image, &dynamic) || dynamic.gnu_hash_offset == KS_NOT_IN_IMAGE ||
	       dynamic.names.size <= 1 || ks_image_export(image, "crosscall2") ||
	       image->misses != misses;
}

/*
 * Searching for the header itself could find that of another program, which this one embeds. So it
 * is reached by its section if the section headers are there, and otherwise by the moduledata.
 */
static void seek(struct ks_go_tables *tables)
{
	struct ks_image *image = tables->image;
	struct ks_dynamic dynamic;

	try_section(tables, ".gopclntab");
	try_section(tables, ".data.rel.ro.gopclntab");
	if (tables->table.format || !may_be_go(image))
		return;
	for (size_t i = 0; i < MAX_DATA_SEGMENTS && !tables->table.format; i++)
		ks_table_scan_resume(&tables->data[i], image, seek_module_in_data, tables);
	if (tables->table.format)
		return;
	if (!tables->relocations.record_size && has_go_note(image) &&
	    ks_dynamic_read(image, &dynamic))
		ks_table_scan_init(&tables->relocations, image, dynamic.relocations.offset,
				   dynamic.relocations.size, sizeof(Elf64_Rela));
	ks_table_scan_resume(&tables->relocations, image, seek_module_in_relocations, tables);
}

/* Go's code has no FDEs, so most other programs are never searched. */
static const struct pclntab *table_for(struct ks_image *image, uint64_t offset)
{
	struct ks_fde fde;

	if (image->go && (image->go->table.format || image->go->sought_serial == image->serial))
		return image->go->table.format ? &image->go->table : NULL;
	if (!image->abi || ks_fde_find(image, offset, &fde))
		return NULL;
	image->go = image->go ?: new_tables(image);
	image->go->sought_serial = image->serial;
	seek(image->go);
	return image->go->table.format ? &image->go->table : NULL;
}

/* ---- Reading them ---- */

static void read_record(struct ks_image *image, const struct pclntab *table, uint64_t offset,
			uint64_t address, struct ks_go_function *out)
{
	const struct pclntab_format *format = table->format;
	uint8_t bytes[48];

	if (!ks_image_read(image, offset, bytes, format->id_at + 2u) ||
	    table->base_address + ks_little_uint(bytes, format->entry_size) != address)
		return;

	uint8_t flags = bytes[format->id_at + 1];

	out->has_record = true;
	out->name_index = (uint32_t)ks_little_uint(bytes + format->entry_size, 4);
	out->pcsp_index = (uint32_t)ks_little_uint(bytes + format->entry_size + 12, 4);
	out->is_special = bytes[format->id_at];
	out->is_top_frame = flags & FLAG_TOP_FRAME;
	out->writes_sp = flags & FLAG_SP_WRITE;
	out->is_assembly = flags & FLAG_ASSEMBLY;
}

bool ks_go_function_find(struct ks_image *image, uint64_t offset, struct ks_go_function *out)
{
	const struct pclntab *table = table_for(image, offset);
	uint64_t address = ks_image_address_of(image, offset);

	if (!table || address >= table->end_address)
		return false;

	uint64_t start = KS_NOT_IN_IMAGE, end = table->end_address, record_offset = 0;

	for (uint64_t low = 0, high = table->count; low < high;) {
		uint64_t middle = low + (high - low) / 2, entry, its_record;

		if (!read_entry(image, table, middle, &entry, &its_record))
			return false;
		if (entry > address) {
			high = middle;
			end = entry;
		} else {
			low = middle + 1;
			start = entry;
			record_offset = its_record;
		}
	}
	if (start > address || address - start > offset ||
	    end - address > image->source.size - offset)
		return false;
	*out = (struct ks_go_function){ .start = offset - (address - start),
					.end = offset + (end - address) };
	read_record(image, table, record_offset, start, out);
	return true;
}

const char *ks_go_function_name(struct ks_image *image, const struct ks_go_function *function,
				struct ks_buf *out)
{
	const char *name = function->has_record
				   ? ks_string_table_read(image->go->table.names, image,
							  function->name_index, out)
				   : NULL;

	return name && *name ? name : NULL;
}

/* The table is a series of pairs: a change of the value, and the length of code that has it. */
bool ks_go_sp_delta_at(struct ks_image *image, const struct ks_go_function *function,
		       uint64_t offset, struct ks_go_sp_delta *out)
{
	const struct pclntab *table = &image->go->table;
	uint32_t value = UINT32_MAX;
	uint8_t bytes[10];

	out->end = function->start;
	for (size_t at = 0; function->pcsp_index && at < MAX_PCSP_BYTES;) {
		size_t got =
			ks_image_read_some(image, table->values_offset + function->pcsp_index + at,
					   bytes, sizeof(bytes));
		struct ks_cursor pair = ks_cursor_over(bytes, got, false);
		uint32_t zigzag = (uint32_t)ks_cursor_uleb(&pair);

		value += zigzag >> 1 ^ -(zigzag & 1);
		out->end += ks_cursor_uleb(&pair) * table->pc_step;
		out->bytes = (int32_t)value;
		if (pair.failed || (!zigzag && at))
			break;
		if (offset < out->end)
			return true;
		at += pair.pos;
	}
	return false;
}
