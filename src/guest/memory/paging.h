/* paging.h - a guest's virtual memory, read through its own page tables. */
#pragma once
#include "base/buf.h"
#include "guest/memory/ram.h"

enum ks_guest_arch { KS_GUEST_X86_64, KS_GUEST_ARM64 };

/* One form of page tables. An entry is valid if its bit 0 is set. */
struct ks_paging {
	enum ks_guest_arch arch;
	uint8_t page_shift, address_bits;
	uint64_t frame_mask;
	uint64_t block_mask, block_value; /* mark an entry above the last level that maps memory */
};

/* The forms that Linux uses on @arch, by number; NULL after the last. */
const struct ks_paging *ks_paging_form(enum ks_guest_arch arch, size_t number);

#define KS_NO_GPA UINT64_MAX

static inline bool ks_is_kernel_gva(uint64_t gva)
{
	return (int64_t)gva < 0;
}

/* In x86-64's root table, the kernel's entries come after as many for user space. */
#define KS_X86_HALF_ROOT_ENTRIES 256

/* One address space. It remembers translations until ks_vspace_forget(). */
struct ks_vspace {
	const struct ks_ram *ram;
	const struct ks_paging *paging;
	uint64_t root_gpa;
	const uint64_t *upper_root; /* a copy of that half of an x86-64 root table, or NULL */
	struct ks_translation {
		uint64_t gva, gpa, size;
	} recent[64];
};

void ks_vspace_forget(struct ks_vspace *space);

/* KS_NO_GPA if nothing is mapped there. */
uint64_t ks_vspace_translate(struct ks_vspace *space, uint64_t gva);

bool ks_vspace_read(struct ks_vspace *space, uint64_t gva, void *to, size_t size);

/* Replaces the content of @out, which is left empty if any of it cannot be read. */
bool ks_vspace_read_buf(struct ks_vspace *space, uint64_t gva, size_t size, struct ks_buf *out);

/* These yield 0 for what cannot be read, which ends a walk as a NULL pointer does. */
uint64_t ks_vspace_u64(struct ks_vspace *space, uint64_t gva);
uint32_t ks_vspace_u32(struct ks_vspace *space, uint64_t gva);

/*
 * Reads 64 bits at each of these offsets of a struct, all in one go. An offset that no struct has,
 * such as that of an absent member, yields 0.
 */
bool ks_vspace_members(struct ks_vspace *space, uint64_t gva, const uint32_t *offsets, size_t count,
		       uint64_t *out);

/* Cut to fit, and empty if it cannot be read. Returns its length. */
size_t ks_vspace_string(struct ks_vspace *space, uint64_t gva, char *to, size_t room);
