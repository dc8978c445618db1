#include "guest/kernel/kernel.h"

#include "base/clock.h"
#include "base/text.h"
#include "guest/kernel/btf_file.h"
#include "guest/kernel/image.h"
#include "guest/kernel/infer/infer.h"
#include "guest/kernel/landmarks.h"
#include "guest/kernel/symbols.h"
#include "guest/kernel/tasks.h"
#include "guest/kernel/variables.h"

#define MAX_BTF_BYTES ((uint64_t)64 << 20)
#define MAX_NOTES_BYTES 4096
#define USUAL_NOTES_BYTES 1024
#define MAX_SECTION_ROOTS 512
#define SECTION_HAS_MAP 3
/* This often we look whether pages of the image have come in, which is cheap. */
#define LOOK_NS (400 * KS_NS_PER_MS)
/* If none have, the pause between two readings doubles up to this. */
#define MAX_PAUSE_NS (32 * KS_NS_PER_S)
/* A reading waits at least this many times as long as the last one took. */
#define REST_FACTOR 10

static const struct ks_btf no_btf;

void ks_guest_kernel_free(struct ks_guest_kernel *kernel)
{
	if (!kernel)
		return;
	ks_guest_copy_free(kernel->kallsyms_copy);
	ks_guest_copy_free(kernel->btf_copy);
	ks_ram_fini(&kernel->ram);
	free(kernel);
}

uint64_t ks_guest_variable(const struct ks_guest_kernel *kernel, uint64_t gva)
{
	return gva ? ks_ram_u64(&kernel->ram, gva - kernel->image_offset) : 0;
}

bool ks_guest_read_release(struct ks_guest_kernel *kernel, uint64_t banner_gpa)
{
	char text[96] = "";
	const char *release = text + strlen(KS_BANNER);

	ks_ram_read_some(&kernel->ram, banner_gpa, text, sizeof(text) - 1);
	/* Without the space, an absent page may have cut it short. */
	if (!ks_starts_with(text, KS_BANNER) || !strchr(release, ' '))
		return false;

	size_t len = KS_MIN(strcspn(release, " "), sizeof(kernel->release) - 1);

	memcpy(kernel->release, release, len);
	kernel->release[len] = '\0';
	return true;
}

struct ks_build_id ks_guest_build_id_at(const struct ks_guest_kernel *kernel, uint64_t gva,
					uint64_t end_gva)
{
	uint8_t notes[MAX_NOTES_BYTES];
	size_t size = end_gva ? KS_MIN(end_gva - gva, sizeof(notes)) : USUAL_NOTES_BYTES;

	if (!gva || !ks_guest_image_read(kernel, gva, notes, size))
		return (struct ks_build_id){ 0 };
	return ks_build_id_from_notes((struct ks_span){ notes, size });
}

/* Reads what the image holds, as far as it is still unknown. Returns whether all of it was found.
 */
static bool read_image(struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	bool has_all = true;

	if (!kernel->image_offset)
		return false;
	if (!kernel->lists_variables) {
		ks_guest_find_landmarks(kernel);
		has_all = ks_guest_find_image_variables(kernel) && at->init_task &&
			  (at->btf_end > at->btf || !at->btf_reader);
	}
	ks_guest_image_map(kernel);
	if (at->banner && !*kernel->release)
		ks_guest_read_release(kernel, at->banner - kernel->image_offset);
	if (!kernel->build_id.len)
		kernel->build_id = ks_guest_build_id_at(kernel, at->notes, at->notes_end);
	return has_all && kernel->has_own_root && *kernel->release;
}

/* Returns false if the tables describe no kernel that lies there. */
static bool read_symbols(struct ks_guest_kernel *kernel)
{
	uint64_t size;

	if (ks_guest_symbols_update(kernel)) {
		kernel->serial++;
		kernel->lists_variables = kernel->symbols->is_complete &&
					  ks_guest_symbol_range(kernel, "linux_banner", &size);
	} else if (kernel->image_offset) {
		return true;
	}
	return kernel->kallsyms_copy && ks_guest_image_locate(kernel);
}

struct ks_guest_kernel *ks_guest_kernel_new(const struct ks_guest_arch *arch,
					    const struct ks_ram *ram, uint64_t tokens_gpa,
					    struct ks_image_guess guess)
{
	KS_AUTO(ks_guest_kernel) kernel = KS_NEW(struct ks_guest_kernel);

	kernel->arch = arch;
	kernel->tokens_gpa = tokens_gpa;
	kernel->guess = guess;
	kernel->btf = &no_btf;
	kernel->layout = ks_guest_layout_find(&no_btf);
	kernel->ram = (struct ks_ram){ ram->source, .unplaced = ram->unplaced };
	kernel->space.ram = &kernel->ram;
	KS_VEC_FOR_EACH(region, &ram->regions)
		KS_VEC_PUSH(&kernel->ram.regions, *region);
	if (!read_symbols(kernel))
		return NULL;
	kernel->is_partial = !read_image(kernel);
	return KS_TAKE(kernel);
}

/*
 * Each present section of memory holds the base of the array of struct pages, with flags in its low
 * bits. The sections are in a table of two levels, whose second level fills a page.
 */
uint64_t ks_guest_vmemmap_by_sections(struct ks_guest_kernel *kernel, uint64_t gva)
{
	uint64_t roots = ks_guest_variable(kernel, gva), sections = 0;
	uint8_t page[4096];

	for (uint64_t root = 0; ks_is_kernel_gva(roots) && !sections && root < MAX_SECTION_ROOTS;
	     root++)
		sections = ks_vspace_u64(&kernel->space, roots + 8 * root);
	for (uint64_t used = 0;
	     ks_is_kernel_gva(sections) && !(used >> kernel->space.paging->page_shift) &&
	     ks_vspace_read(&kernel->space, sections + used, page, sizeof(page));
	     used += sizeof(page)) {
		for (size_t at = 0; at < sizeof(page); at += 8) {
			uint64_t map = ks_guest_uint(page + at, 8);

			if (map)
				return ks_is_kernel_gva(map) &&
						       (map & SECTION_HAS_MAP) == SECTION_HAS_MAP
					       ? map & ~UINT64_C(0xfff)
					       : 0;
		}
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

/* Returns whether all of it has been read, or there is none. */
static bool read_btf(struct ks_guest_kernel *kernel)
{
	static const struct ks_table_kind kind = { .parse = parse_btf, .free = free_btf };
	const struct ks_known_symbols *at = &kernel->at;
	uint64_t size = at->btf_end - at->btf;

	if (!at->btf || !size || size > MAX_BTF_BYTES)
		return !at->btf_reader;
	if (ks_guest_copy_update(&kernel->btf_copy, &kind, &kernel->ram,
				 at->btf - kernel->image_offset, size)) {
		kernel->btf = kernel->btf_copy->parsed ?: &no_btf;
		kernel->layout = ks_guest_layout_find(kernel->btf);
		kernel->serial++;
	}
	return ks_guest_copy_is_whole(kernel->btf_copy);
}

static void judge_offer(struct ks_guest_kernel *kernel)
{
	const struct ks_btf_file *file = kernel->offered;
	bool is_final;

	if (!file || kernel->btf == &file->btf ||
	    (ks_guest_copy_is_whole(kernel->btf_copy) && kernel->btf != &no_btf))
		return;
	kernel->btf_objection = ks_btf_file_objection(file, kernel, &is_final);
	kernel->is_partial |= !is_final;
	if (kernel->btf_objection) {
		kernel->offered = is_final ? NULL : file;
		return;
	}
	kernel->btf = &file->btf;
	kernel->layout = file->layout;
	kernel->serial++;
}

static uint64_t absent_image_bytes(const struct ks_guest_kernel *kernel)
{
	const struct ks_known_symbols *at = &kernel->at;
	uint64_t reach = KS_MIN(kernel->tokens_gpa, KS_MAX_IMAGE_BYTES / 4);

	if (!kernel->image_offset)
		return ks_ram_absent_bytes(&kernel->ram, kernel->tokens_gpa - reach, 2 * reach);

	/* Without the symbol for its end, the variables are taken to lie near the tables. */
	uint64_t end =
		at->end
			?: KS_MAX(ks_image_end(at), kernel->tokens_gpa + kernel->image_offset +
							    KS_MAX_IMAGE_BYTES / 16);

	return ks_ram_absent_bytes(&kernel->ram, at->stext - kernel->image_offset,
				   KS_MIN(end - at->stext, KS_MAX_IMAGE_BYTES));
}

/* A kernel whose pages are absent is not said to lack what may be in them. */
static const char *find_obstacle(const struct ks_guest_kernel *kernel, bool has_all_btf)
{
	const struct ks_known_symbols *at = &kernel->at;
	bool has_variables = kernel->space.paging && at->current_task && at->per_cpu_offsets;

	if (ks_guest_shows_tasks(kernel))
		return NULL;
	if (!kernel->symbols->is_complete)
		return KS_PARTLY_RESIDENT_SYMBOLS;
	if (!has_variables && absent_image_bytes(kernel))
		return "its page tables and per-CPU variables were not found in the part of its "
		       "kernel that is resident on the host";
	if (kernel->ram.unplaced)
		return "the layout of its RAM could not be worked out, as with several backends or "
		       "DIMMs; only BPF can ask KVM for it";
	if (!kernel->space.paging)
		return "its page tables were not found";
	if (!has_variables)
		return "its per-CPU variables were not found (its kernel lacks CONFIG_KALLSYMS_ALL "
		       "or "
		       "CONFIG_SMP)";
	if (!has_all_btf)
		return "its BTF is not resident on the host";
	if (kernel->btf != &no_btf)
		return "its kernel keeps its tasks in a way that is unknown here";
	return kernel->btf_copy
		       ? "its BTF is malformed"
		       : "its kernel has no BTF (it lacks CONFIG_DEBUG_INFO_BTF); give --guest-btf";
}

void ks_guest_kernel_read_layout(struct ks_guest_kernel *kernel)
{
	bool has_all_btf = read_btf(kernel);

	kernel->is_partial |= !has_all_btf || !ks_guest_copy_is_whole(kernel->kallsyms_copy);
	/* Variables that kallsyms does list may lie in a struct, which only BTF describes. */
	if (kernel->space.paging &&
	    (!kernel->lists_variables || !ks_guest_copy_is_whole(kernel->btf_copy)))
		kernel->is_partial |= !ks_guest_find_variables(kernel);
	if (kernel->space.paging && !kernel->vmemmap_gva)
		kernel->vmemmap_gva =
			ks_guest_variable(kernel, kernel->at.vmemmap_base)
				?: ks_guest_vmemmap_by_sections(kernel, kernel->at.sections);
	kernel->is_partial |=
		!kernel->vmemmap_gva && (kernel->at.vmemmap_base || kernel->at.sections);
	/* What the guest starts or loads later may show more of its structs. */
	if (!has_all_btf || kernel->btf == &no_btf) {
		ks_guest_infer_layout(kernel);
		kernel->is_partial = true;
	}
	judge_offer(kernel);
	kernel->obstacle = find_obstacle(kernel, has_all_btf);
}

void ks_guest_kernel_offer_btf(struct ks_guest_kernel *kernel, const struct ks_btf_file *file)
{
	kernel->offered = file;
	judge_offer(kernel);
	if (file && kernel->btf == &file->btf)
		ks_guest_kernel_read_layout(kernel);
}

static bool read_again(struct ks_guest_kernel *kernel)
{
	const struct ks_guest_kernel before = *kernel;

	ks_vspace_forget(&kernel->space);
	if (!read_symbols(kernel))
		return kernel->serial != before.serial;
	kernel->is_partial = !read_image(kernel);
	ks_guest_kernel_read_layout(kernel);
	kernel->serial += memcmp(&kernel->at, &before.at, sizeof(before.at)) != 0 ||
			  memcmp(&kernel->layout, &before.layout, sizeof(before.layout)) != 0 ||
			  kernel->space.root_gpa != before.space.root_gpa ||
			  kernel->vmemmap_gva != before.vmemmap_gva ||
			  kernel->exports.count != before.exports.count ||
			  *kernel->release != *before.release;
	return kernel->serial != before.serial;
}

bool ks_guest_kernel_retry(struct ks_guest_kernel *kernel, uint64_t now_ns)
{
	__auto_type retry = &kernel->retry;

	if (!kernel->is_partial || now_ns < retry->look_ns)
		return false;

	uint64_t absent = absent_image_bytes(kernel);
	bool is_due = absent < retry->absent_bytes || now_ns >= retry->read_ns;

	retry->absent_bytes = absent;
	retry->look_ns = now_ns + LOOK_NS;
	if (!is_due)
		return false;

	uint64_t began_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	/* The first call comes right after the first reading, and only starts the pauses. */
	bool has_gained = retry->pause_ns && read_again(kernel);
	uint64_t cost_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;

	retry->look_ns = now_ns + KS_MAX(LOOK_NS, REST_FACTOR * cost_ns);
	retry->pause_ns = has_gained || !retry->pause_ns
				  ? KS_NS_PER_S
				  : KS_MIN(2 * retry->pause_ns, MAX_PAUSE_NS);
	retry->read_ns = now_ns + retry->pause_ns;
	return has_gained;
}

bool ks_guest_kernel_is_overwritten(const struct ks_guest_kernel *kernel)
{
	char text[sizeof(KS_BANNER) + sizeof(kernel->release)];
	size_t len = strlen(kernel->release);

	return kernel->at.banner &&
	       ks_ram_read(&kernel->ram, kernel->at.banner - kernel->image_offset, text,
			   strlen(KS_BANNER) + len) &&
	       (memcmp(text, KS_BANNER, strlen(KS_BANNER)) != 0 ||
		memcmp(text + strlen(KS_BANNER), kernel->release, len) != 0);
}

bool ks_guest_kernel_equal(const struct ks_guest_kernel *a, const struct ks_guest_kernel *b)
{
	return a->tokens_gpa == b->tokens_gpa && a->shift == b->shift &&
	       (a->kallsyms_copy == b->kallsyms_copy || !ks_guest_copy_is_whole(a->kallsyms_copy) ||
		!ks_guest_copy_is_whole(b->kallsyms_copy));
}

bool ks_guest_kernel_is_mapped_by(const struct ks_guest_kernel *kernel, uint64_t root_gpa)
{
	return !kernel->space.paging ||
	       ks_guest_paging_of(kernel, &kernel->ram, kernel->image_offset, root_gpa);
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
