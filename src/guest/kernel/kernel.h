/* kernel.h - a Linux kernel in a guest's RAM. Use one from one thread at a time. */
#pragma once
#include "guest/kernel/layout.h"
#include "guest/memory/paging.h"

/* Where x86-64 maps its kernel's image, at any shift of up to a GiB. */
#define KS_X86_KERNEL_MAP_GVA UINT64_C(0xffffffff80000000)

struct ks_guest_kernel {
	enum ks_guest_arch arch;
	struct ks_ram ram;
	struct ks_kallsyms_list symbols; /* at the addresses that it runs at */
	struct ks_landmarks at;
	uint64_t image_offset; /* a gva in its image, less the gpa; 0 if unknown */
	char release[65];      /* "" if unknown */
	struct ks_build_id build_id;

	struct ks_vspace space; /* its own page tables; with no paging if they were not found */
	/*
	 * No x86-64 CPU runs on the kernel's own root table, so the host soon pages it out. Its
	 * entries never change once they are set. On arm64 these are zeroes.
	 */
	uint64_t upper_root[KS_X86_HALF_ROOT_ENTRIES];
	struct ks_guest_layout layout;
	/* Why nothing but its own symbols can be had; NULL if its structs can be read. */
	const char *obstacle;
};

/*
 * Makes a kernel of symbol tables that were decoded from the RAM at @image_gpa, and takes those
 * over. @image_offset is the caller's guess at it, or 0. Returns NULL if they describe no kernel
 * that lies there. The source of @ram must outlive the result.
 */
struct ks_guest_kernel *ks_guest_kernel_new(enum ks_guest_arch arch, const struct ks_ram *ram,
					    struct ks_kallsyms_list *symbols, uint64_t image_gpa,
					    uint64_t image_offset);
void ks_guest_kernel_free(struct ks_guest_kernel *kernel);
KS_DEFINE_AUTO(ks_guest_kernel)

/* Reads its BTF, and so fills in @layout or @obstacle. */
void ks_guest_kernel_read_layout(struct ks_guest_kernel *kernel);

/* The 64-bit variable at @gva in its image; 0 if @gva is 0, or the variable is not resident. */
uint64_t ks_guest_variable(const struct ks_guest_kernel *kernel, uint64_t gva);

/* Whether something else is seen where it lay. A page that is not resident shows nothing. */
bool ks_guest_kernel_is_overwritten(const struct ks_guest_kernel *kernel);

/* Whether both are one image at one place, as two boots without KASLR also are. */
bool ks_guest_kernel_equal(const struct ks_guest_kernel *a, const struct ks_guest_kernel *b);

/* Whether the page tables at @root_gpa lead to this kernel's image. True if it cannot be told. */
bool ks_guest_kernel_is_mapped_by(const struct ks_guest_kernel *kernel, uint64_t root_gpa);

/* A walk along a circular list of the kernel's, which ends where the links disagree. */
struct ks_guest_list {
	uint64_t head, node;
	size_t left;
	bool whole; /* it came back to the head */
};

static inline struct ks_guest_list ks_guest_list_at(uint64_t head, size_t max_len)
{
	return (struct ks_guest_list){ head, head, max_len, false };
}

bool ks_guest_list_next(struct ks_guest_kernel *kernel, struct ks_guest_list *list);
