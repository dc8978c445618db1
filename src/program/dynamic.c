#include "program/dynamic.h"

#include <elf.h>

#define MAX_ENTRIES 1024
#define MAX_BUCKETS (1u << 20)
#define MAX_CHAIN 4096

bool ks_dynamic_read(struct ks_image *image, struct ks_dynamic *out)
{
	const struct ks_image_part *segment = ks_image_segment(image, PT_DYNAMIC);
	uint8_t entry[sizeof(Elf64_Dyn)];

	if (!segment)
		return false;

	const struct {
		uint64_t tag, *value;
		bool is_address;
	} fields[] = {
		{ DT_SYMTAB, &out->symbols_offset, true },
		{ DT_HASH, &out->hash_offset, true },
		{ DT_GNU_HASH, &out->gnu_hash_offset, true },
		{ DT_STRTAB, &out->names.offset, true },
		{ DT_STRSZ, &out->names.size, false },
		{ DT_JMPREL, &out->plt_relocations.offset, true },
		{ DT_PLTRELSZ, &out->plt_relocations.size, false },
		{ DT_RELA, &out->relocations.offset, true },
		{ DT_RELASZ, &out->relocations.size, false },
		{ DT_RELACOUNT, &out->relative_count, false },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(fields); i++)
		*fields[i].value = fields[i].is_address ? KS_NOT_IN_IMAGE : 0;
	for (size_t at = 0; at < KS_MIN(segment->size / sizeof(entry), MAX_ENTRIES); at++) {
		if (!ks_image_read(image, segment->offset + at * sizeof(entry), entry,
				   sizeof(entry)))
			return false;

		uint64_t tag = KS_ELF_FIELD(entry, Elf64_Dyn, d_tag);
		uint64_t value = KS_ELF_FIELD(entry, Elf64_Dyn, d_un);

		if (tag == DT_NULL)
			break;
		for (size_t i = 0; i < KS_ARRAY_LEN(fields); i++)
			if (fields[i].tag == tag)
				*fields[i].value = fields[i].is_address
							   ? ks_image_offset_of(image, value)
							   : value;
	}
	if (out->names.offset == KS_NOT_IN_IMAGE)
		out->names.size = 0;
	return true;
}

static bool read_u32(struct ks_image *image, uint64_t offset, uint64_t *out)
{
	uint8_t bytes[4];

	if (!ks_image_read(image, offset, bytes, sizeof(bytes)))
		return false;
	*out = ks_little_uint(bytes, sizeof(bytes));
	return true;
}

/* Symbols are sorted by bucket, so the chain of the last bucket in use ends with the last one. */
static bool count_by_gnu_hash(struct ks_image *image, uint64_t offset, uint64_t *out)
{
	uint64_t bucket_count, first_hashed, bloom_words, index = 0, hash;

	if (!read_u32(image, offset, &bucket_count) || bucket_count > MAX_BUCKETS ||
	    !read_u32(image, offset + 4, &first_hashed) ||
	    !read_u32(image, offset + 8, &bloom_words))
		return false;

	uint64_t buckets = offset + 16 + 8 * bloom_words, chains = buckets + 4 * bucket_count;

	for (uint64_t i = bucket_count; i && !index && bucket_count - i < MAX_CHAIN; i--)
		if (!read_u32(image, buckets + 4 * (i - 1), &index))
			return false;
	*out = first_hashed;
	for (size_t i = 0; index && index >= first_hashed && i < MAX_CHAIN; i++) {
		if (!read_u32(image, chains + 4 * (index - first_hashed), &hash))
			return false;
		*out = ++index;
		if (hash & 1)
			break;
	}
	return true;
}

bool ks_dynamic_count_symbols(struct ks_image *image, const struct ks_dynamic *dynamic,
			      uint64_t *out)
{
	/* The SysV table has one chain entry for each symbol. */
	return (dynamic->hash_offset != KS_NOT_IN_IMAGE &&
		read_u32(image, dynamic->hash_offset + 4, out)) ||
	       count_by_gnu_hash(image, dynamic->gnu_hash_offset, out);
}
