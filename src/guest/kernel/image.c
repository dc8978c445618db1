#include "guest/kernel/image.h"

#include "guest/kernel/landmarks.h"
#include "guest/kernel/symbols.h"

/* jiffies starts five minutes before its low half wraps. The upper bound is 35 years at 1000 Hz. */
#define MIN_TICKS ((UINT64_C(1) << 32) - UINT64_C(300) * 1200)
#define MAX_TICKS (UINT64_C(1) << 40)

/* KASLR moves a kernel by multiples of 64 KiB, but a VMM may map its RAM at any page. */
static uint64_t image_alignment(const struct ks_ram *ram)
{
	return ram->unplaced ? 4096 : 65536;
}

/* Tests whether a known symbol is where this offset would put it, and keeps what it has read. */
typedef bool offset_test(struct ks_guest_kernel *kernel, uint64_t image_offset);

static bool has_banner(struct ks_guest_kernel *kernel, uint64_t image_offset)
{
	return ks_guest_read_release(kernel, kernel->at.banner - image_offset);
}

/* A kernel that lists no variables still shows jiffies, in the function that returns it. */
static bool has_clock(struct ks_guest_kernel *kernel, uint64_t image_offset)
{
	uint64_t function = kernel->at.jiffies_read, gva = 0, ticks = 0;
	uint8_t code[KS_ACCESSOR_BYTES];

	if (ks_ram_read(&kernel->ram, function - image_offset, code, sizeof(code)))
		gva = kernel->arch->accessed_variable(code, function);
	if (gva - function < KS_MAX_IMAGE_BYTES)
		ticks = ks_ram_u64(&kernel->ram, gva - image_offset);
	if (ticks < MIN_TICKS || ticks >= MAX_TICKS)
		return false;
	kernel->at.jiffies = gva;
	return true;
}

/*
 * Returns the image's offset, or 0. The symbol at @gva lies near the symbol tables, and the low
 * bits of its gpa are those of @gva.
 */
static uint64_t offset_by_symbol(struct ks_guest_kernel *kernel, uint64_t gva,
				 offset_test *is_there)
{
	uint64_t align = image_alignment(&kernel->ram);
	uint64_t middle = kernel->tokens_gpa - kernel->tokens_gpa % align + gva % align;
	uint64_t likely = kernel->image_offset ?: kernel->guess.image_offset;

	if (!gva)
		return 0;
	if (likely && is_there(kernel, likely))
		return likely;
	for (uint64_t step = 0; !kernel->image_offset && step < 2 * KS_MAX_IMAGE_BYTES / align;
	     step++) {
		uint64_t distance = (step + 1) / 2 * align;
		uint64_t gpa = step % 2 ? middle + distance : middle - distance;

		if (is_there(kernel, gva - gpa))
			return gva - gpa;
	}
	return 0;
}

/* Where the names of the text's bounds are absent, all that may be the image counts as text. */
static void take_symbols(struct ks_guest_kernel *kernel)
{
	struct ks_known_symbols *at = &kernel->at;

	at->stext = at->etext = 0;
	ks_known_symbols_add(at, &kernel->symbols->list, kernel->shift);
	kernel->has_bounds = at->stext && at->etext;
	if (ks_guest_copy_is_whole(kernel->kallsyms_copy))
		return;
	if (!at->stext && !kernel->symbols->list.floating)
		at->stext = KS_KALLSYMS_NOMINAL_BASE + kernel->shift;
	KS_VEC_FOR_EACH(entry, &kernel->symbols->list.entries)
		at->stext = at->stext ?: entry->address + kernel->shift;
	at->etext = at->etext ?: at->stext + KS_MAX_IMAGE_BYTES / 2;
}

/* A walk in the wrong form of paging can guess any offset, but that will not map the tables too. */
static uint64_t offset_by_guess(const struct ks_guest_kernel *kernel)
{
	const struct ks_image_guess *guess = &kernel->guess;

	for (const struct ks_paging *form = kernel->arch->pagings;
	     guess->root_gpa && form->page_shift; form++) {
		struct ks_vspace space = { &kernel->ram, form, .root_gpa = guess->root_gpa };

		if (ks_vspace_translate(&space, kernel->tokens_gpa + guess->image_offset) ==
		    kernel->tokens_gpa)
			return guess->image_offset;
	}
	return 0;
}

/* From Linux 7.0 the tables give only distances from themselves, which the offset turns into gvas.
 */
static bool find_shift(struct ks_guest_kernel *kernel)
{
	const struct ks_table_extent *extent = &kernel->kallsyms_copy->extent;
	uint64_t start_gpa = kernel->tokens_gpa - extent->before;

	if (extent->relocated_at) {
		kernel->shift = ks_ram_u64(&kernel->ram, start_gpa + extent->relocated_at) -
				KS_KALLSYMS_NOMINAL_BASE;
		return true;
	}
	kernel->shift = start_gpa - KS_KALLSYMS_NOMINAL_BASE;
	take_symbols(kernel);
	kernel->image_offset = (kernel->has_bounds ? ks_guest_offset_by_first_task(kernel) : 0)
				       ?: offset_by_guess(kernel);
	kernel->shift += kernel->image_offset;
	kernel->at = (struct ks_known_symbols){ 0 };
	return kernel->image_offset;
}

/* Whether the guessed offset puts the symbol tables into the image that they describe. */
static bool is_guess_plausible(const struct ks_guest_kernel *kernel)
{
	uint64_t offset = kernel->guess.image_offset, gva = kernel->tokens_gpa + offset;
	const struct ks_known_symbols *at = &kernel->at;

	return offset && gva > (kernel->has_bounds ? at->etext : at->stext) &&
	       gva < (at->init_text ?: at->stext + KS_MAX_IMAGE_BYTES / 2);
}

bool ks_guest_image_locate(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;

	if (!at->stext && !find_shift(kernel))
		return false;
	take_symbols(kernel);
	if (!ks_is_kernel_gva(at->stext) || at->etext <= at->stext)
		return false;

	uint64_t offset = offset_by_symbol(kernel, at->banner, has_banner)
				  ?: offset_by_symbol(kernel, at->jiffies_read, has_clock);

	if (!offset && !kernel->image_offset && is_guess_plausible(kernel))
		offset = kernel->guess.image_offset;
	kernel->image_offset = kernel->image_offset ?: offset;
	/* A banner that is missing from resident memory has been overwritten since an earlier boot.
	 */
	if (!at->banner || *kernel->release)
		return true;
	return kernel->image_offset
		       ? ks_ram_absent_bytes(&kernel->ram, at->banner - kernel->image_offset, 32)
		       : !ks_guest_copy_is_whole(kernel->kallsyms_copy);
}

/* The placing rests on the guest's own words, so it must not reach beyond the VMM's mappings. */
static bool lies_within(const struct ks_ram *placed, const struct ks_ram *mappings)
{
	KS_VEC_FOR_EACH(region, &placed->regions) {
		const struct ks_ram_region *mapping = ks_ram_region_of(mappings, region->hva);

		if (!mapping || region->size > mapping->hva + mapping->size - region->hva)
			return false;
	}
	return true;
}

/* Without KVM's memory slots, the kernel's own record of where it lies gives RAM its addresses. */
static void place_ram(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	uint64_t text_hva = at->stext - kernel->image_offset;
	const struct ks_ram_region *own = ks_ram_region_of(&kernel->ram, text_hva);
	struct ks_ram placed = { .source = kernel->ram.source };
	uint8_t word[8];

	if (!own ||
	    !ks_guest_image_read(kernel, at->phys_base ?: at->image_offset, word, sizeof(word)))
		return;

	uint64_t text_gpa = kernel->arch->place_ram(kernel, own, text_hva, &placed);

	if (ks_ram_region_of(&placed, text_gpa) && lies_within(&placed, &kernel->ram)) {
		ks_ram_fini(&kernel->ram);
		kernel->ram = placed;
		kernel->tokens_gpa += text_gpa - text_hva;
		kernel->image_offset = at->stext - text_gpa;
	} else {
		ks_ram_fini(&placed);
	}
}

const struct ks_paging *ks_guest_paging_of(const struct ks_guest_kernel *kernel,
					   const struct ks_ram *ram, uint64_t image_offset,
					   uint64_t root_gpa)
{
	uint64_t gva =
		kernel->has_bounds ? kernel->at.stext : kernel->tokens_gpa + kernel->image_offset;

	for (const struct ks_paging *form = kernel->arch->pagings; form->page_shift; form++) {
		struct ks_vspace space = { ram, form, .root_gpa = root_gpa };

		if (ks_vspace_translate(&space, gva) == gva - image_offset)
			return form;
	}
	return NULL;
}

static bool use_root(struct ks_guest_kernel *kernel, uint64_t root_gpa)
{
	const struct ks_paging *paging =
		ks_guest_paging_of(kernel, &kernel->ram, kernel->image_offset, root_gpa);

	if (!paging)
		return false;
	kernel->space = (struct ks_vspace){ &kernel->ram, paging, .root_gpa = root_gpa };
	if (!kernel->arch->has_shared_root)
		return true;
	ks_ram_read_some(&kernel->ram, root_gpa + sizeof(kernel->upper_root), kernel->upper_root,
			 sizeof(kernel->upper_root));
	kernel->space.upper_root = kernel->upper_root;
	return true;
}

/* The kernel's own root table is the first to be paged out, and a vCPU's has the same entries. */
void ks_guest_image_map(struct ks_guest_kernel *kernel)
{
	if (kernel->ram.unplaced)
		place_ram(kernel);
	if (kernel->ram.unplaced || kernel->has_own_root)
		return;
	kernel->has_own_root = kernel->at.root_table &&
			       use_root(kernel, kernel->at.root_table - kernel->image_offset);
	if (!kernel->space.paging && kernel->guess.root_gpa)
		use_root(kernel, kernel->guess.root_gpa);
}
