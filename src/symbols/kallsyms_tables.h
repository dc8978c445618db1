/*
 * kallsyms_tables.h - the compressed symbol tables inside a little-endian 64-bit kernel, in every
 * layout from Linux 4.19 to 7.x. An "image" is any part of such a kernel, from a file or from RAM.
 * It starts at a multiple of 256 bytes, unless it is sparse and says where in a page it does.
 */
#pragma once
#include "base/sparse.h"
#include "symbols/kallsyms.h"

/* Tables whose base is 0, as in an arm64 image before it is relocated, get this one. */
#define KS_KALLSYMS_NOMINAL_BASE UINT64_C(0xffff800080000000)

struct ks_kallsyms_entry {
	uint64_t address;
	uint32_t name_at;  /* in the list's names */
	uint16_t name_len; /* 0 if it stands for symbols whose pages are absent */
	char type;
};

/* Symbols of every type, in the order of /proc/kallsyms. All zeroes is an empty list. */
struct ks_kallsyms_list {
	KS_VEC(struct ks_kallsyms_entry) entries;
	struct ks_buf names;
	/* The addresses are offsets in the image, since from Linux 7.0 the tables have no base. */
	bool floating;
};

/* Leaves an empty list. */
void ks_kallsyms_list_fini(struct ks_kallsyms_list *list);

static inline const char *ks_kallsyms_entry_name(const struct ks_kallsyms_list *list,
						 const struct ks_kallsyms_entry *entry)
{
	return (const char *)list->names.items + entry->name_at;
}

/* KASLR moves all addresses but the low ones that x86-64 has for per-CPU variables before 6.15. */
static inline uint64_t ks_kallsyms_shifted(uint64_t address, uint64_t shift)
{
	return (int64_t)address < 0 ? address + shift : address;
}

void ks_kallsyms_list_move(struct ks_kallsyms_list *list, uint64_t distance);

/* Builds a look-up table of the list's functions. Their names are borrowed from @list. */
KS_MUST_CHECK int ks_kallsyms_list_index(const struct ks_kallsyms_list *list,
					 struct ks_kallsyms **out, struct ks_error *err);

/* A token table and its index take no more than this. */
#define KS_KALLSYMS_TOKENS_MAX_BYTES 8192

/* Finds the next token table at or after *at, and stores its offset in *at. */
bool ks_kallsyms_find_tokens(struct ks_span image, size_t *at);

/* Decodes the tables that lie around the token table at @tokens_at into an empty list. */
bool ks_kallsyms_decode_tables(struct ks_span image, size_t tokens_at,
			       struct ks_kallsyms_list *out);

/*
 * The same where pages may be absent. The tokens, the markers, the count and the base must be
 * there. Any other hole costs only the symbols in it, and the function that it would have ended.
 */
bool ks_kallsyms_decode_sparse(const struct ks_sparse *image, size_t tokens_at,
			       struct ks_kallsyms_list *out);

/* The part of an image that decoding needs. */
struct ks_kallsyms_extent {
	size_t start, end;
	size_t base_at; /* of the only word that KASLR changes; 0 from Linux 7.0 */
};

bool ks_kallsyms_measure(const struct ks_sparse *image, size_t tokens_at,
			 struct ks_kallsyms_extent *out);

/* A cheap filter: whether these bytes could be from the middle of the table of addresses. */
#define KS_KALLSYMS_PROBE_BYTES 64
bool ks_kallsyms_looks_like_addresses(const uint8_t bytes[KS_KALLSYMS_PROBE_BYTES]);
