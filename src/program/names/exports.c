#include "program/names/exports.h"

#include <elf.h>

#define MAX_DYNAMIC_ENTRIES 512
#define MAX_CHAIN_LENGTH 256
#define MAX_NAME_BYTES 128

/* The addresses of the tables that the dynamic segment names. */
struct export_tables {
	uint64_t hash, symbols, strings;
};

static bool find_tables(struct ks_image *image, struct export_tables *out)
{
	const struct ks_image_part *dynamic = ks_image_segment(image, PT_DYNAMIC);
	uint8_t entry[sizeof(Elf64_Dyn)];

	*out = (struct export_tables){ 0 };
	for (size_t i = 0; dynamic && i < MAX_DYNAMIC_ENTRIES; i++) {
		if (!ks_image_read(image, dynamic->offset + i * sizeof(entry), entry,
				   sizeof(entry)))
			return false;

		uint64_t tag = KS_ELF_FIELD(entry, Elf64_Dyn, d_tag);
		uint64_t address = KS_ELF_FIELD(entry, Elf64_Dyn, d_un);

		if (tag == DT_NULL)
			break;
		if (tag == DT_GNU_HASH)
			out->hash = address;
		else if (tag == DT_SYMTAB)
			out->symbols = address;
		else if (tag == DT_STRTAB)
			out->strings = address;
	}
	return out->hash && out->symbols && out->strings;
}

static bool read_u32(struct ks_image *image, uint64_t table, uint64_t index, uint32_t *out)
{
	uint8_t bytes[4];

	if (!ks_image_read_address(image, table + 4 * index, bytes, sizeof(bytes)))
		return false;
	*out = (uint32_t)ks_little_uint(bytes, sizeof(bytes));
	return true;
}

static uint32_t gnu_hash(const char *name)
{
	uint32_t hash = 5381;

	for (; *name; name++)
		hash = hash * 33 + (uint8_t)*name;
	return hash;
}

static uint64_t address_if_named(struct ks_image *image, const struct export_tables *tables,
				 uint64_t index, const char *name)
{
	uint8_t symbol[sizeof(Elf64_Sym)];
	char found[MAX_NAME_BYTES];
	size_t size = strlen(name) + 1;

	if (size > sizeof(found) ||
	    !ks_image_read_address(image, tables->symbols + index * sizeof(symbol), symbol,
				   sizeof(symbol)) ||
	    KS_ELF_FIELD(symbol, Elf64_Sym, st_shndx) == SHN_UNDEF ||
	    !ks_image_read_address(image,
				   tables->strings + KS_ELF_FIELD(symbol, Elf64_Sym, st_name),
				   found, size) ||
	    memcmp(found, name, size) != 0)
		return 0;
	return KS_ELF_FIELD(symbol, Elf64_Sym, st_value);
}

uint64_t ks_image_export(struct ks_image *image, const char *name)
{
	uint32_t hash = gnu_hash(name), bucket_count, first_symbol, filter_words, index, link;
	struct export_tables tables;

	if (!find_tables(image, &tables) || !read_u32(image, tables.hash, 0, &bucket_count) ||
	    !read_u32(image, tables.hash, 1, &first_symbol) ||
	    !read_u32(image, tables.hash, 2, &filter_words) || !bucket_count)
		return 0;

	uint64_t buckets = tables.hash + 16 + 8 * (uint64_t)filter_words;
	uint64_t chains = buckets + 4 * (uint64_t)bucket_count;

	if (!read_u32(image, buckets, hash % bucket_count, &index) || index < first_symbol)
		return 0;
	/* A link is its symbol's hash, with the lowest bit set in the last one of a chain. */
	for (int i = 0;
	     i < MAX_CHAIN_LENGTH && read_u32(image, chains, index - first_symbol, &link);
	     i++, index++) {
		uint64_t address =
			(link ^ hash) > 1 ? 0 : address_if_named(image, &tables, index, name);

		if (address || link & 1)
			return address;
	}
	return 0;
}
