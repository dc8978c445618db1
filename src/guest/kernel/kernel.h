/* kernel.h - a Linux kernel in a guest's RAM. Use one from one thread at a time. */
#pragma once
#include "guest/arch.h"
#include "guest/kernel/copies.h"
#include "guest/kernel/exports.h"
#include "guest/kernel/known_symbols.h"
#include "guest/kernel/layout.h"

/* x86-64 maps its kernel's image here, and KASLR moves it up by less than a GiB. */
#define KS_X86_KERNEL_MAP_GVA UINT64_C(0xffffffff80000000)

#define KS_MAX_IMAGE_BYTES ((uint64_t)128 << 20)
#define KS_BANNER "Linux version "
#define KS_PARTLY_RESIDENT_SYMBOLS "its kernel's symbol tables are only partly resident on the host"

/* What a vCPU's page tables suggest. Either may be 0. */
struct ks_image_guess {
	uint64_t image_offset, root_gpa;
};

struct ks_btf_file;
struct ks_guest_symbols;

struct ks_guest_kernel {
	const struct ks_guest_arch *arch;
	struct ks_ram ram;
	struct ks_image_guess guess;

	uint64_t tokens_gpa; /* where its kallsyms tables were found */
	struct ks_guest_copy *kallsyms_copy;
	const struct ks_guest_symbols *symbols; /* see symbols.h */
	uint64_t shift;
	bool lists_variables;	   /* they are all there, and it has CONFIG_KALLSYMS_ALL */
	bool has_bounds;	   /* at.stext and at.etext are exact */
	struct ks_exports exports; /* these are looked for only if it lists no variables */
	struct ks_known_symbols at;
	uint64_t image_offset; /* a gva in its image, less the gpa; 0 if unknown */
	char release[65];      /* "" if unknown */
	struct ks_build_id build_id;

	struct ks_vspace space; /* has no paging if the page tables were not found */
	bool has_own_root;	/* or else it has a vCPU's, if any */
	/*
	 * Where processes share the kernel's entries, no CPU runs on the kernel's own root table,
	 * so the host soon pages it out. The entries never change once set, so this copy stays
	 * good.
	 */
	uint64_t upper_root[KS_HALF_ROOT_ENTRIES];
	struct ks_guest_copy *btf_copy;
	const struct ks_btf *btf;	   /* never NULL, but it may have no types */
	const struct ks_btf_file *offered; /* the user's, until it is refuted */
	const char *btf_objection;	   /* why that is not used although it is needed; or NULL */
	struct ks_guest_layout layout;
	uint64_t vmemmap_gva; /* where the struct page of gpa 0 would lie; 0 if unknown */
	/* Why its tasks cannot be read; or NULL. */
	const char *obstacle;

	bool is_partial; /* something was not resident or not found, so another try may give more */
	uint32_t serial; /* grows whenever one has */
	struct {
		uint64_t look_ns, read_ns, pause_ns, absent_bytes;
	} retry;
};

/*
 * Makes a kernel of the kallsyms tables around the token table at @tokens_gpa. Returns NULL if they
 * describe no kernel that lies there. The source of @ram must outlive the result.
 */
struct ks_guest_kernel *ks_guest_kernel_new(const struct ks_guest_arch *arch,
					    const struct ks_ram *ram, uint64_t tokens_gpa,
					    struct ks_image_guess guess);
void ks_guest_kernel_free(struct ks_guest_kernel *kernel);
KS_DEFINE_AUTO(ks_guest_kernel)

/* Reads the kernel's BTF and finds its variables, which fills in @layout or @obstacle. */
void ks_guest_kernel_read_layout(struct ks_guest_kernel *kernel);

/* Uses @file if the kernel lacks BTF and the file fits. It must outlive the kernel, or be NULL. */
void ks_guest_kernel_offer_btf(struct ks_guest_kernel *kernel, const struct ks_btf_file *file);

/*
 * Looks again for what a partial kernel lacks, if that is due. Returns whether it has gained
 * anything; all that pointed into its symbols or its BTF is then void.
 */
bool ks_guest_kernel_retry(struct ks_guest_kernel *kernel, uint64_t now_ns);

/* The image is contiguous in RAM, so it can be read without page tables. */
static inline bool ks_guest_image_read(const struct ks_guest_kernel *kernel, uint64_t gva, void *to,
				       size_t size)
{
	return ks_ram_read(&kernel->ram, gva - kernel->image_offset, to, size);
}

/* Reads a 64-bit variable of the image. Returns 0 if @gva is 0 or its page is not resident. */
uint64_t ks_guest_variable(const struct ks_guest_kernel *kernel, uint64_t gva);

/* Takes kernel->release from the banner at this place. Returns false if there is none. */
bool ks_guest_read_release(struct ks_guest_kernel *kernel, uint64_t banner_gpa);

/* Reads the notes at @gva. @end_gva may be 0. */
struct ks_build_id ks_guest_build_id_at(const struct ks_guest_kernel *kernel, uint64_t gva,
					uint64_t end_gva);

/* Returns the base of the array of struct pages, if the variable at @gva is mem_section. Or 0. */
uint64_t ks_guest_vmemmap_by_sections(struct ks_guest_kernel *kernel, uint64_t gva);

/* Returns the form in which the tables at @root_gpa map the image with that offset, or NULL. */
const struct ks_paging *ks_guest_paging_of(const struct ks_guest_kernel *kernel,
					   const struct ks_ram *ram, uint64_t image_offset,
					   uint64_t root_gpa);

/* Whether other bytes have replaced the kernel's banner. False while that is not resident. */
bool ks_guest_kernel_is_overwritten(const struct ks_guest_kernel *kernel);

/* Whether both are the same image at the same place, as two boots without KASLR also are. */
bool ks_guest_kernel_equal(const struct ks_guest_kernel *a, const struct ks_guest_kernel *b);

/* Whether the page tables at @root_gpa lead to this kernel's image. True if it cannot be told. */
bool ks_guest_kernel_is_mapped_by(const struct ks_guest_kernel *kernel, uint64_t root_gpa);

/*
 * Reads jiffies, or returns 0. A reboot leaves the old kernel in RAM, and only this count shows
 * that it no longer runs.
 */
static inline uint64_t ks_guest_ticks(const struct ks_guest_kernel *kernel)
{
	return ks_guest_variable(kernel, kernel->at.jiffies);
}

/* In both the xarray and the maple tree, this tells a node from a stored pointer. */
static inline bool ks_is_xarray_node(uint64_t entry)
{
	return (entry & 3) == 2 && ks_is_kernel_gva(entry);
}

/* A walk along a list_head. It ends early where a node's prev does not lead back. */
struct ks_guest_list {
	uint64_t head, node;
	size_t left;
	bool whole; /* the walk has come back to the head */
};

static inline struct ks_guest_list ks_guest_list_at(uint64_t head, size_t max_len)
{
	return (struct ks_guest_list){ head, head, max_len, false };
}

bool ks_guest_list_next(struct ks_guest_kernel *kernel, struct ks_guest_list *list);
