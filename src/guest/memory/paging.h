/* paging.h - a guest's virtual memory, read through its own page tables. */
#pragma once
#include "base/buf.h"
#include "guest/memory/ram.h"

/* One form of page tables. An entry is valid if its bit 0 is set. */
struct ks_paging {
	uint8_t page_shift, address_bits;
	uint64_t frame_mask;
	uint64_t block_mask, block_value; /* tell an entry that maps a huge page */
};

#define KS_NO_GPA UINT64_MAX

static inline bool ks_is_kernel_gva(uint64_t gva)
{
	return (int64_t)gva < 0;
}

/* A root table that both share has this many entries for user space, and then for the kernel. */
#define KS_HALF_ROOT_ENTRIES 256

/* One address space. It remembers translations until ks_vspace_forget(). */
struct ks_vspace {
	const struct ks_ram *ram;
	const struct ks_paging *paging;
	uint64_t root_gpa;
	const uint64_t *upper_root; /* a copy of the kernel's half of the root table, or NULL */
	struct ks_translation {
		uint64_t gva, gpa, size;
	} recent[64];
};

void ks_vspace_forget(struct ks_vspace *space);

/* Returns KS_NO_GPA if nothing is mapped there. */
uint64_t ks_vspace_translate(struct ks_vspace *space, uint64_t gva);

/*
 * Returns the next gva that may be mapped, after the page or the hole at @gva. It wraps to 0 at the
 * end of the address space.
 */
uint64_t ks_vspace_next_candidate(const struct ks_vspace *space, uint64_t gva);

/* Whether the way to @gva ends at a table that is not resident. */
bool ks_vspace_lacks_table(const struct ks_vspace *space, uint64_t gva);

bool ks_vspace_read(struct ks_vspace *space, uint64_t gva, void *to, size_t size);

/* Replaces the content of @out, which is left empty if any of the bytes cannot be read. */
bool ks_vspace_read_buf(struct ks_vspace *space, uint64_t gva, size_t size, struct ks_buf *out);

/* These two return 0 for what cannot be read, which ends a walk as a NULL pointer does. */
uint64_t ks_vspace_u64(struct ks_vspace *space, uint64_t gva);
uint32_t ks_vspace_u32(struct ks_vspace *space, uint64_t gva);

/*
 * Reads 64 bits at each of these offsets of a struct, all in one go. An offset that no struct has,
 * such as that of an absent member, yields 0.
 */
bool ks_vspace_members(struct ks_vspace *space, uint64_t gva, const uint32_t *offsets, size_t count,
		       uint64_t *out);

/* Reads a string and returns its length. It is cut to fit, and empty if it cannot be read. */
size_t ks_vspace_string(struct ks_vspace *space, uint64_t gva, char *to, size_t room);
