#include "guest/kernel/kernel.h"

#include "base/text.h"

#define BANNER "Linux version "
#define MAX_IMAGE_BYTES ((uint64_t)128 << 20)
#define MAX_BTF_BYTES ((uint64_t)64 << 20)
#define MAX_NOTES_BYTES 4096
#define MAX_SECTION_ROOTS 512
/* jiffies starts five minutes before its low half wraps. The upper bound is 35 years at 1000 Hz. */
#define MIN_TICKS ((UINT64_C(1) << 32) - UINT64_C(300) * 1200)
#define MAX_TICKS (UINT64_C(1) << 40)

static const struct ks_btf no_btf;

void ks_guest_kernel_free(struct ks_guest_kernel *kernel)
{
	if (!kernel)
		return;
	ks_kallsyms_list_fini(&kernel->symbols);
	ks_guest_copy_free(kernel->btf_copy);
	ks_ram_fini(&kernel->ram);
	free(kernel);
}

uint64_t ks_guest_variable(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return gva ? ks_ram_u64(&kernel->ram, gva - kernel->image_offset) : 0;
}

static bool read_release(const struct ks_ram *ram, uint64_t banner_gpa, char *release, size_t room)
{
	char text[96] = "";

	ks_ram_read_some(ram, banner_gpa, text, sizeof(text) - 1);
	if (!ks_starts_with(text, BANNER))
		return false;

	size_t len = KS_MIN(strcspn(text + strlen(BANNER), " "), room - 1);

	memcpy(release, text + strlen(BANNER), len);
	release[len] = '\0';
	return true;
}

/* KASLR moves a kernel by multiples of 64 KiB, but a VMM may map its RAM at any page. */
static uint64_t image_alignment(const struct ks_ram *ram)
{
	return ram->unplaced ? 4096 : 65536;
}

/* Tests whether a known symbol is where this offset would put it, and keeps what it has read. */
typedef bool offset_test(struct ks_guest_kernel *kernel, uint64_t image_offset);

static bool has_banner(struct ks_guest_kernel *kernel, uint64_t image_offset)
{
	return read_release(&kernel->ram, kernel->at.banner - image_offset, kernel->release,
			    sizeof(kernel->release));
}

/* A kernel that lists no variables still shows jiffies, in the function that returns it. */
static bool has_clock(struct ks_guest_kernel *kernel, uint64_t image_offset)
{
	uint64_t function = kernel->at.jiffies_read, gva = 0, ticks = 0;
	uint8_t code[KS_ACCESSOR_BYTES];

	if (ks_ram_read(&kernel->ram, function - image_offset, code, sizeof(code)))
		gva = kernel->arch->accessed_variable(code, function);
	if (gva - kernel->at.etext < MAX_IMAGE_BYTES)
		ticks = ks_ram_u64(&kernel->ram, gva - image_offset);
	kernel->at.jiffies = ticks >= MIN_TICKS && ticks < MAX_TICKS ? gva : 0;
	return kernel->at.jiffies;
}

/*
 * Returns the image's offset, or 0. The symbol at @gva lies near the symbol tables, and the low
 * bits of its gpa are those of @gva.
 */
static uint64_t offset_by_symbol(struct ks_guest_kernel *kernel, uint64_t gva,
				 offset_test *is_there, uint64_t near_gpa)
{
	uint64_t align = image_alignment(&kernel->ram);
	uint64_t middle = near_gpa - near_gpa % align + gva % align;

	if (kernel->image_offset && is_there(kernel, kernel->image_offset))
		return kernel->image_offset;
	/* From Linux 7.0 the symbols were moved by that offset, so no other can be right. */
	if (kernel->symbols.floating)
		return 0;
	for (uint64_t step = 0; step < 2 * MAX_IMAGE_BYTES / align; step++) {
		uint64_t distance = (step + 1) / 2 * align;
		uint64_t gpa = step % 2 ? middle + distance : middle - distance;

		if (is_there(kernel, gva - gpa))
			return gva - gpa;
	}
	return 0;
}

/* init_task is its own parent and its own group leader, and so holds its own gva twice. */
static uint64_t offset_by_first_task(const struct ks_ram *ram, uint64_t task_gpa)
{
	uint8_t task[8192];
	uint64_t seen = 0;

	ks_ram_read_some(ram, task_gpa, task, sizeof(task));
	for (size_t at = 0; at < sizeof(task); at += 8) {
		uint64_t word = ks_guest_uint(task + at, 8);

		if (!ks_is_kernel_gva(word) || (word - task_gpa) % image_alignment(ram))
			continue;
		if (word == seen)
			return word - task_gpa;
		seen = word;
	}
	return 0;
}

static bool locate_image(struct ks_guest_kernel *kernel, uint64_t image_gpa, uint64_t guess)
{
	const struct ks_known_symbols *at = &kernel->at;

	kernel->at = ks_known_symbols_find(&kernel->symbols);
	kernel->image_offset = guess;
	if (kernel->symbols.floating) {
		if (at->init_task)
			kernel->image_offset =
				offset_by_first_task(&kernel->ram, at->init_task + image_gpa);
		ks_kallsyms_list_move(&kernel->symbols, image_gpa + kernel->image_offset);
		kernel->at = ks_known_symbols_find(&kernel->symbols);
	}
	if (!ks_is_kernel_gva(at->stext) || at->etext <= at->stext)
		return false;
	if (at->banner) {
		kernel->image_offset = offset_by_symbol(kernel, at->banner, has_banner, image_gpa);
		return kernel->image_offset;
	}
	if (at->jiffies_read)
		kernel->image_offset =
			offset_by_symbol(kernel, at->jiffies_read, has_clock, image_gpa)
				?: kernel->image_offset;
	return true;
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

	if (!own)
		return;

	uint64_t text_gpa = kernel->arch->place_ram(kernel, own, text_hva, &placed);

	if (ks_ram_region_of(&placed, text_gpa) && lies_within(&placed, &kernel->ram)) {
		ks_ram_fini(&kernel->ram);
		kernel->ram = placed;
		kernel->image_offset = at->stext - text_gpa;
	} else {
		ks_ram_fini(&placed);
	}
}

static bool maps_image(const struct ks_guest_kernel *kernel, const struct ks_paging *paging,
		       uint64_t root_gpa)
{
	struct ks_vspace space = { &kernel->ram, paging, .root_gpa = root_gpa };

	return ks_vspace_translate(&space, kernel->at.stext) ==
	       kernel->at.stext - kernel->image_offset;
}

static void find_paging(struct ks_guest_kernel *kernel)
{
	struct ks_vspace *space = &kernel->space;

	space->ram = &kernel->ram;
	space->root_gpa = kernel->at.root_table - kernel->image_offset;
	for (const struct ks_paging *form = kernel->arch->pagings; form->page_shift; form++)
		if (!space->paging && maps_image(kernel, form, space->root_gpa))
			space->paging = form;
	if (!kernel->arch->has_shared_root)
		return;
	ks_ram_read_some(&kernel->ram, space->root_gpa + sizeof(kernel->upper_root),
			 kernel->upper_root, sizeof(kernel->upper_root));
	space->upper_root = kernel->upper_root;
}

static void read_build_id(struct ks_guest_kernel *kernel)
{
	uint8_t notes[MAX_NOTES_BYTES];
	size_t size = KS_MIN(kernel->at.notes_end - kernel->at.notes, sizeof(notes));

	if (kernel->at.notes &&
	    ks_ram_read(&kernel->ram, kernel->at.notes - kernel->image_offset, notes, size))
		kernel->build_id = ks_build_id_from_notes((struct ks_span){ notes, size });
}

struct ks_guest_kernel *ks_guest_kernel_new(const struct ks_guest_arch *arch,
					    const struct ks_ram *ram,
					    struct ks_kallsyms_list *symbols, uint64_t image_gpa,
					    uint64_t image_offset)
{
	KS_AUTO(ks_guest_kernel) kernel = KS_NEW(struct ks_guest_kernel);

	kernel->arch = arch;
	kernel->symbols = *symbols;
	*symbols = (struct ks_kallsyms_list){ 0 };
	kernel->btf = &no_btf;
	kernel->layout = ks_guest_layout_find(&no_btf);
	kernel->ram = (struct ks_ram){ ram->source, .unplaced = ram->unplaced };
	KS_VEC_FOR_EACH(region, &ram->regions)
		KS_VEC_PUSH(&kernel->ram.regions, *region);
	if (!locate_image(kernel, image_gpa, image_offset))
		return NULL;
	if (kernel->at.banner && kernel->ram.unplaced)
		place_ram(kernel);
	if (kernel->at.root_table && !kernel->ram.unplaced)
		find_paging(kernel);
	read_build_id(kernel);
	return KS_TAKE(kernel);
}

/*
 * Each present section of memory holds the base of the array of struct pages, with flags in its low
 * bits. The sections are in a table of two levels, whose second level fills a page.
 */
static uint64_t find_vmemmap(struct ks_guest_kernel *kernel)
{
	const __auto_type at = &kernel->layout.section;
	uint64_t roots = ks_guest_variable(kernel, kernel->at.sections), sections = 0;

	if (kernel->at.vmemmap_base || !roots || !at->bytes || !KS_HAS_MEMBERS(at->bytes, at->map))
		return ks_guest_variable(kernel, kernel->at.vmemmap_base);
	for (uint64_t root = 0; !sections && root < MAX_SECTION_ROOTS; root++)
		sections = ks_vspace_u64(&kernel->space, roots + 8 * root);
	for (uint64_t used = 0; !(used >> kernel->space.paging->page_shift); used += at->bytes) {
		uint64_t map = ks_vspace_u64(&kernel->space, sections + used + at->map);

		if (ks_is_kernel_gva(map))
			return map & ~UINT64_C(0xfff);
	}
	return 0;
}

static void free_btf(void *btf)
{
	ks_btf_fini(btf);
	free(btf);
}

static void *parse_btf(const struct ks_guest_copy *copy)
{
	struct ks_btf *btf = KS_NEW(struct ks_btf);

	if (ks_btf_init_sparse(btf, &copy->content, NULL))
		free_btf(KS_TAKE(btf));
	return btf;
}

static const struct ks_table_kind btf_kind = { .parse = parse_btf, .free = free_btf };

static const char *read_layout(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	uint64_t size = at->btf_end - at->btf;

	if (!at->banner)
		return "its kernel lists no variables (it lacks CONFIG_KALLSYMS_ALL)";
	if (!kernel->space.paging)
		return "its page tables were not found";
	if (!at->btf || !size || size > MAX_BTF_BYTES)
		return "its kernel has no BTF (it lacks CONFIG_DEBUG_INFO_BTF)";

	if (ks_guest_copy_update(&kernel->btf_copy, &btf_kind, &kernel->ram,
				 at->btf - kernel->image_offset, size)) {
		kernel->btf = kernel->btf_copy->parsed ?: &no_btf;
		kernel->layout = ks_guest_layout_find(kernel->btf);
		kernel->serial++;
	}
	kernel->is_partial = !ks_guest_copy_is_whole(kernel->btf_copy);
	if (kernel->btf == &no_btf)
		return kernel->is_partial ? "its BTF is not resident on the host"
					  : "its BTF is malformed";
	return NULL;
}

void ks_guest_kernel_read_layout(struct ks_guest_kernel *kernel)
{
	kernel->is_partial = false;
	kernel->obstacle = read_layout(kernel);
	/* Offsets that BTF did not give can be worked out here. */
	if (kernel->space.paging)
		kernel->vmemmap_gva = find_vmemmap(kernel);
}

bool ks_guest_kernel_is_overwritten(const struct ks_guest_kernel *kernel)
{
	char text[sizeof(BANNER) + sizeof(kernel->release)];
	size_t len = strlen(kernel->release);

	return kernel->at.banner &&
	       ks_ram_read(&kernel->ram, kernel->at.banner - kernel->image_offset, text,
			   strlen(BANNER) + len) &&
	       (memcmp(text, BANNER, strlen(BANNER)) != 0 ||
		memcmp(text + strlen(BANNER), kernel->release, len) != 0);
}

bool ks_guest_kernel_equal(const struct ks_guest_kernel *a, const struct ks_guest_kernel *b)
{
	return !memcmp(&a->at, &b->at, sizeof(a->at)) && a->image_offset == b->image_offset &&
	       !memcmp(&a->build_id, &b->build_id, sizeof(a->build_id));
}

bool ks_guest_kernel_is_mapped_by(const struct ks_guest_kernel *kernel, uint64_t root_gpa)
{
	return !kernel->space.paging || maps_image(kernel, kernel->space.paging, root_gpa);
}

bool ks_guest_list_next(struct ks_guest_kernel *kernel, struct ks_guest_list *list)
{
	uint64_t next = ks_vspace_u64(&kernel->space, list->node);

	if (!list->left || !ks_is_kernel_gva(next) ||
	    ks_vspace_u64(&kernel->space, next + 8) != list->node)
		return false;
	list->left--;
	list->node = next;
	list->whole = next == list->head;
	return !list->whole;
}
