#include "program/names/symbol_index.h"

#include <elf.h>

#include "base/decompress.h"
#include "program/dynamic.h"
#include "symbols/elf.h"

#define MAX_SYMBOLS ((size_t)1 << 20)
#define MAX_FUNCTION_BYTES ((1u << 28) - 1)
#define MAX_SECTIONS 256
/* A lookup reads at most this many names at one address, and passes at most this many labels. */
#define MAX_ALIASES 256
#define MAX_MARKS 16
#define MAX_PACKED_BYTES ((size_t)4 << 20)
#define MAX_UNPACKED_BYTES ((size_t)16 << 20)
/* xz packs a table of symbols to about a fifth. */
#define MAX_PACKING_RATIO 64

enum table_kind { DYNSYM, SYMTAB, MINI_DEBUG, TABLE_KINDS };

static const char type_letters[] = "TtW";

struct symbol {
	uint32_t start, name_index;
	uint32_t size : 28, table : 2, type : 2; /* @type is an index into type_letters */
};

struct symbols {
	struct symbol *items;
	size_t len, cap;
};

struct symbol_table {
	bool is_located; /* or is known to be absent */
	struct ks_table_scan scan;
	struct ks_string_table names;
};

struct ks_symbol_index {
	struct ks_image *image;
	uint64_t loaded_serial;
	struct symbol_table tables[TABLE_KINDS];
	enum table_kind loading;
	struct symbols sized, labels;

	/* This holds .gnu_debugdata as far as it is read, and afterwards the names from it. */
	struct ks_buf mini_debug;
	struct ks_buf best_name, other_name;
};

struct ks_symbol_index *ks_symbol_index_new(struct ks_image *image)
{
	struct ks_symbol_index *index = KS_NEW(struct ks_symbol_index);

	index->image = image;
	return index;
}

void ks_symbol_index_free(struct ks_symbol_index *index)
{
	if (!index)
		return;
	for (size_t i = 0; i < TABLE_KINDS; i++)
		ks_table_scan_fini(&index->tables[i].scan);
	free(index->sized.items);
	free(index->labels.items);
	ks_buf_fini(&index->mini_debug);
	ks_buf_fini(&index->best_name);
	ks_buf_fini(&index->other_name);
	free(index);
}

size_t ks_symbol_index_bytes(const struct ks_symbol_index *index)
{
	size_t bytes = sizeof(*index) + index->mini_debug.cap + index->best_name.cap +
		       index->other_name.cap +
		       (index->sized.cap + index->labels.cap) * sizeof(struct symbol);

	for (size_t i = 0; i < TABLE_KINDS; i++)
		bytes += ks_table_scan_bytes(&index->tables[i].scan);
	return bytes;
}

/* Returns how many symbols start at or below @offset. */
static size_t count_up_to(const struct symbols *symbols, uint64_t offset)
{
	size_t low = 0, high = symbols->len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (symbols->items[middle].start <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Returns where the last function that starts at or below @offset ends, or 0. */
static uint64_t end_of_last_function(const struct ks_symbol_index *index, uint64_t offset)
{
	size_t count = count_up_to(&index->sized, offset);

	return count ? (uint64_t)index->sized.items[count - 1].start +
			       index->sized.items[count - 1].size
		     : 0;
}

/* ---- Loading ---- */

static uint64_t offset_of_code(const struct ks_image *image, uint64_t address)
{
	KS_VEC_FOR_EACH(segment, &image->segments)
		if (segment->type == PT_LOAD && segment->flags & PF_X &&
		    address - segment->address < segment->size)
			return address - segment->address + segment->offset;
	return KS_NOT_IN_IMAGE;
}

static bool add_symbol(void *context, const uint8_t *record, uint64_t offset KS_UNUSED)
{
	struct ks_symbol_index *index = context;
	uint64_t section = KS_ELF_FIELD(record, Elf64_Sym, st_shndx);
	uint64_t size = KS_ELF_FIELD(record, Elf64_Sym, st_size);
	uint64_t start = offset_of_code(index->image, KS_ELF_FIELD(record, Elf64_Sym, st_value));
	const char *type =
		strchr(type_letters,
		       ks_code_symbol_type((uint8_t)KS_ELF_FIELD(record, Elf64_Sym, st_info)));

	/* .dynsym omits functions, so a label from it would claim their code. */
	if (!type || section == SHN_UNDEF || section >= SHN_LORESERVE || start > UINT32_MAX ||
	    (!size && index->loading == DYNSYM) ||
	    index->sized.len + index->labels.len >= MAX_SYMBOLS)
		return true;

	struct symbols *symbols = size ? &index->sized : &index->labels;

	KS_VEC_PUSH(symbols,
		    (struct symbol){
			    .start = (uint32_t)start,
			    .name_index = (uint32_t)KS_ELF_FIELD(record, Elf64_Sym, st_name),
			    .size = KS_MIN(size, MAX_FUNCTION_BYTES) & MAX_FUNCTION_BYTES,
			    .table = index->loading & 3,
			    .type = (size_t)(type - type_letters) & 3,
		    });
	return true;
}

static void locate_dynsym(struct ks_image *image, struct symbol_table *table)
{
	struct ks_dynamic dynamic;
	uint64_t count;

	if (!ks_dynamic_read(image, &dynamic) || !ks_dynamic_count_symbols(image, &dynamic, &count))
		return;
	table->names = dynamic.names;
	ks_table_scan_init(&table->scan, image, dynamic.symbols_offset, count * sizeof(Elf64_Sym),
			   sizeof(Elf64_Sym));
}

static void locate_by_section(struct ks_image *image, uint32_t type, struct symbol_table *table)
{
	struct ks_image_part symbols, names;

	for (size_t i = 0; i < MAX_SECTIONS && ks_image_section_at(image, i, &symbols); i++) {
		if (symbols.type != type)
			continue;
		if (!ks_image_section_at(image, symbols.link, &names))
			return;
		table->names = (struct ks_string_table){ names.offset, names.size };
		ks_table_scan_init(&table->scan, image, symbols.offset, symbols.size,
				   sizeof(Elf64_Sym));
		return;
	}
}

/* Adds the symbols of the ELF file that index->mini_debug holds packed, and keeps their names. */
static void unpack_mini_debug(struct ks_symbol_index *index, struct symbol_table *table)
{
	KS_SCOPED(ks_buf) file = index->mini_debug;

	index->mini_debug = (struct ks_buf){ 0 };

	size_t most = KS_MIN(file.len * MAX_PACKING_RATIO, MAX_UNPACKED_BYTES);
	bool has_failed = ks_decompress_in_place(&file, most, NULL);

	index->image->unpacked_bytes += has_failed ? most : file.len;
	if (has_failed)
		return;

	struct ks_span bytes = { file.items, file.len };
	KS_AUTO(ks_image) inner = ks_image_of_bytes(&bytes);

	locate_by_section(inner, SHT_SYMTAB, table);
	ks_table_scan_resume(&table->scan, inner, add_symbol, index);
	if (table->names.offset < file.len && table->names.size <= file.len - table->names.offset)
		ks_buf_put(&index->mini_debug, file.items + table->names.offset, table->names.size);
}

/* Fedora and its kin keep the symbols that .dynsym lacks in this section. */
static void read_mini_debug(struct ks_symbol_index *index, struct symbol_table *table)
{
	struct ks_buf *packed = &index->mini_debug;
	struct ks_image_part section;
	uint8_t part[4096];

	if (!ks_image_section_named(index->image, ".gnu_debugdata", &section) ||
	    section.size > MAX_PACKED_BYTES)
		return;
	while (packed->len < section.size) {
		size_t got = ks_image_read_some(index->image, section.offset + packed->len, part,
						KS_MIN(section.size - packed->len, sizeof(part)));

		if (!got)
			return;
		ks_buf_put(packed, part, got);
	}
	unpack_mini_debug(index, table);
	table->is_located = true;
}

static void load_table(struct ks_symbol_index *index, enum table_kind kind)
{
	struct symbol_table *table = &index->tables[kind];
	struct ks_image *image = index->image;
	uint64_t misses = image->misses;

	index->loading = kind;
	if (!table->is_located) {
		if (kind == DYNSYM)
			locate_dynsym(image, table);
		if (kind == MINI_DEBUG)
			read_mini_debug(index, table);
		else if (!table->scan.visited)
			locate_by_section(image, kind == DYNSYM ? SHT_DYNSYM : SHT_SYMTAB, table);
		table->is_located |= table->scan.visited || image->misses == misses;
	}
	ks_table_scan_resume(&table->scan, image, add_symbol, index);
}

/* The longest of the symbols at one address comes last. */
static int compare_symbols(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	return KS_COMPARE(a->start, b->start) ?: KS_COMPARE(a->size, b->size);
}

static void settle(struct symbols *symbols)
{
	symbols->cap = symbols->len + 1;
	symbols->items = ks_realloc(symbols->items, symbols->cap, sizeof(*symbols->items));
	KS_VEC_SORT(symbols, compare_symbols);
}

static void load(struct ks_symbol_index *index)
{
	size_t count = index->sized.len + index->labels.len;

	if (!index->image->abi || index->loaded_serial == index->image->serial)
		return;
	index->loaded_serial = index->image->serial;
	for (enum table_kind kind = 0; kind < TABLE_KINDS; kind++)
		load_table(index, kind);
	if (count == index->sized.len + index->labels.len)
		return;
	settle(&index->sized);
	KS_VEC_KEEP(label, &index->labels,
		    label->start >= end_of_last_function(index, label->start));
	settle(&index->labels);
}

/* ---- Looking up ---- */

static const char *read_name(struct ks_symbol_index *index, const struct symbol *symbol,
			     struct ks_buf *out)
{
	const struct ks_buf *unpacked = &index->mini_debug;

	if (symbol->table != MINI_DEBUG)
		return ks_string_table_read(index->tables[symbol->table].names, index->image,
					    symbol->name_index, out);

	struct ks_cursor names = ks_cursor_over(unpacked->items, unpacked->len, false);

	ks_cursor_bytes(&names, symbol->name_index);
	return ks_cursor_string(&names);
}

/*
 * Chooses among the aliases that end with symbols->items[*count - 1], and lowers *@count to the
 * first of them. The result has no name if none can be read or shown.
 */
static struct ks_symbol best_alias(struct ks_symbol_index *index, const struct symbols *symbols,
				   size_t *count)
{
	const struct symbol *last = &symbols->items[*count - 1];
	struct ks_symbol best = { .start = last->start, .size = last->size };

	for (size_t i = 0;
	     i < MAX_ALIASES && *count && symbols->items[*count - 1].start == best.start; i++) {
		const struct symbol *symbol = &symbols->items[--*count];
		struct ks_symbol alias = { best.start, read_name(index, symbol, &index->other_name),
					   symbol->size, .type = type_letters[symbol->type] };

		if (!alias.name || !ks_is_symbol_name(alias.name) ||
		    (best.name && !ks_symbol_is_better(&alias, &best)))
			continue;

		struct ks_buf spare = index->best_name;

		index->best_name = index->other_name;
		index->other_name = spare;
		best = alias;
	}
	return best;
}

bool ks_symbol_index_find(struct ks_symbol_index *index, uint64_t offset, struct ks_function *out)
{
	load(index);
	if (offset >= end_of_last_function(index, offset))
		return false;

	size_t next = count_up_to(&index->sized, offset), count = next;
	struct ks_symbol best = best_alias(index, &index->sized, &count);

	*out = (struct ks_function){ best.start, best.size, best.name };
	if (next < index->sized.len)
		out->size = KS_MIN(out->size, index->sized.items[next].start - out->start);
	return offset - out->start < out->size;
}

static bool find_code_section(struct ks_image *image, uint64_t offset, struct ks_image_part *out)
{
	for (size_t i = 0; i < MAX_SECTIONS && ks_image_section_at(image, i, out); i++)
		if (out->flags & SHF_EXECINSTR && offset - out->offset < out->size)
			return true;
	return false;
}

/* Returns where the first symbol above @offset starts, or @limit if that is lower. */
static uint64_t start_of_next(struct ks_symbol_index *index, uint64_t offset, uint64_t limit)
{
	size_t next = count_up_to(&index->sized, offset);

	if (next < index->sized.len)
		limit = KS_MIN(limit, index->sized.items[next].start);
	next = count_up_to(&index->labels, offset);
	for (size_t i = next; i < index->labels.len && index->labels.items[i].start < limit; i++) {
		const char *name = read_name(index, &index->labels.items[i], &index->other_name);

		if (!name || ks_is_symbol_name(name) || i - next == MAX_MARKS)
			return index->labels.items[i].start;
	}
	return limit;
}

bool ks_symbol_index_find_label(struct ks_symbol_index *index, uint64_t offset,
				struct ks_function *out)
{
	size_t count = count_up_to(&index->labels, offset);
	uint64_t misses = index->image->misses;
	struct ks_symbol best = { 0 };
	struct ks_image_part section;

	/* A symbol that is still unread might lie between the label and @offset. */
	for (size_t i = 0; i < TABLE_KINDS; i++)
		if (!index->tables[i].is_located || index->tables[i].scan.left)
			return false;
	if (!count || !find_code_section(index->image, offset, &section))
		return false;

	uint64_t lowest = KS_MAX(section.offset, end_of_last_function(index, offset));

	for (size_t i = 0;
	     !best.name && i < MAX_MARKS && count && index->labels.items[count - 1].start >= lowest;
	     i++)
		best = best_alias(index, &index->labels, &count);
	*out = (struct ks_function){ best.start,
				     start_of_next(index, offset, section.offset + section.size) -
					     best.start,
				     best.name };
	return best.name && index->image->misses == misses;
}
