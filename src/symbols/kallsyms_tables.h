/*
 * kallsyms_tables.h - the compressed symbol tables inside a little-endian 64-bit kernel, in every
 * layout from Linux 4.19 to 7.x. An "image" is any part of such a kernel, from a file or from RAM,
 * that starts at a multiple of 8 bytes.
 */
#pragma once
#include "symbols/kallsyms.h"

struct ks_kallsyms_entry {
	uint64_t address;
	uint32_t name_at; /* in the list's names */
	uint16_t name_len;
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

/* A cheap filter: whether these bytes could be from the middle of the table of addresses. */
#define KS_KALLSYMS_PROBE_BYTES 64
bool ks_kallsyms_looks_like_addresses(const uint8_t bytes[KS_KALLSYMS_PROBE_BYTES]);
