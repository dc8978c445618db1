/*
 * search.c - a kernel's table of symbol addresses is a long run of sorted numbers, so one look at
 * each stride of RAM cannot miss it. Only the surroundings of such a run are then read in full.
 */
#include "guest/kernel/search.h"

#include <inttypes.h>
#include <unistd.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)

#define IMAGE_RANGE_BYTES (1024 * MIB) /* within which KASLR moves the image */
#define HINTED_STRIDE (16 * KIB)
#define BLIND_STRIDE (64 * KIB) /* the addresses of 16,384 symbols */
#define RUN_BYTES (15 * KIB)	/* a shorter run is some other table */
#define HINTED_BYTES (128 * MIB)
#define BLOCK_BYTES (256 * KIB)
/* How far the token table can be from the start of the addresses, which lie on either side. */
#define TOKENS_BEFORE_BYTES (2 * BLOCK_BYTES)
#define TOKENS_AFTER_BYTES (8 * MIB)
#define TABLES_BEFORE_BYTES (4 * MIB) /* the token table, in a usual kernel */

#define MAX_QUICK_SCAN_BYTES (16384 * MIB)
#define MAX_DECODES 16
/* RAM that is full of sorted numbers, such as a database's, must not all be read. */
#define MAX_BLOCKS (8192 * MIB / BLOCK_BYTES)
#define MAX_KERNELS 8
#define TICK_WAIT_MS 1500
#define TICK_POLL_MS 10

struct search {
	const struct ks_guest_arch *arch;
	const struct ks_ram *ram;
	struct ks_image_guess guess; /* as the hint has it */
	bool saw_addresses, saw_part_of_tables, lacks_page_table;
	/* The size of the kernel image that the hint led to, and how much of it is not resident. */
	uint64_t image_bytes, absent_bytes;
	uint8_t *block;
	uint64_t scanned_gpa;
	size_t wanted, count, decodes, blocks;
	struct ks_guest_kernel *found[MAX_KERNELS];
};

static void search_fini(struct search *search)
{
	for (size_t i = 0; i < search->count; i++)
		ks_guest_kernel_free(search->found[i]);
	free(search->block);
}

static bool is_over(const struct search *search)
{
	return search->count >= search->wanted || search->decodes >= MAX_DECODES ||
	       search->blocks >= MAX_BLOCKS;
}

static void decode_around(struct search *search, uint64_t tokens_gpa)
{
	uint64_t start = tokens_gpa - KS_MIN(tokens_gpa, TABLES_BEFORE_BYTES);
	struct ks_guest_kernel *kernel =
		ks_guest_kernel_new(search->arch, search->ram, tokens_gpa, search->guess);

	search->decodes++;
	if (kernel)
		search->found[search->count++] = kernel;
	else if (ks_ram_absent_bytes(search->ram, start, tokens_gpa + MIB - start))
		search->saw_part_of_tables = true;
}

static void scan_around(struct search *search, uint64_t gpa)
{
	uint64_t start = (gpa - KS_MIN(gpa, TOKENS_BEFORE_BYTES)) / BLOCK_BYTES * BLOCK_BYTES;
	struct ks_span block = { search->block, BLOCK_BYTES + KS_KALLSYMS_TOKENS_MAX_BYTES };

	search->saw_addresses = true;
	for (start = KS_MAX(start, search->scanned_gpa);
	     start < gpa + TOKENS_AFTER_BYTES && !is_over(search); start += BLOCK_BYTES) {
		bool any = ks_ram_read_some(search->ram, start, search->block, block.len);

		for (size_t at = 0; any && !is_over(search) &&
				    ks_kallsyms_find_tokens(block, &at) && at < BLOCK_BYTES;
		     at++)
			decode_around(search, start + at);
		search->blocks++;
		search->scanned_gpa = start + BLOCK_BYTES;
	}
}

static bool is_sorted_at(const struct ks_ram *ram, uint64_t gpa)
{
	uint8_t bytes[KS_KALLSYMS_PROBE_BYTES];

	return ks_ram_read(ram, gpa, bytes, sizeof(bytes)) &&
	       ks_kallsyms_looks_like_addresses(bytes);
}

static void probe_range(struct search *search, uint64_t start_gpa, uint64_t end_gpa,
			uint64_t stride)
{
	struct ks_ram_probe probe = { search->ram, start_gpa, end_gpa, .stride = stride };
	uint8_t bytes[KS_KALLSYMS_PROBE_BYTES];
	uint64_t gpa;

	search->scanned_gpa = 0;
	while (!is_over(search) && ks_ram_probe_next(&probe, &gpa, bytes, sizeof(bytes)))
		if (ks_kallsyms_looks_like_addresses(bytes) &&
		    (is_sorted_at(search->ram, gpa + RUN_BYTES) ||
		     is_sorted_at(search->ram, gpa - RUN_BYTES)))
			scan_around(search, gpa);
}

/* Returns the gpa of some kernel text, and leaves its gva in *gva. */
static uint64_t find_text(const struct ks_guest_arch *arch, struct ks_vspace *space,
			  struct ks_guest_hint hint, uint64_t *gva)
{
	uint64_t start = arch->image_range_gva ?: hint.code_gva;
	uint64_t size = arch->image_range_gva ? IMAGE_RANGE_BYTES : 1;

	for (uint64_t at = start; at - start < size;
	     at = KS_ALIGN_UP(ks_vspace_next_candidate(space, at), 2 * MIB)) {
		uint64_t gpa = ks_vspace_translate(space, at);

		*gva = at;
		if (gpa != KS_NO_GPA && ks_ram_region_of(space->ram, gpa))
			return gpa;
	}
	return KS_NO_GPA;
}

/* A banner has a release in it, unlike the format strings and programs that speak of one. */
static bool has_banner(struct search *search, uint64_t text_gpa)
{
	static const char start[] = KS_BANNER;
	const size_t len = sizeof(start) - 1;

	for (uint64_t at = 0; at < HINTED_BYTES / 2; at += BLOCK_BYTES) {
		if (!ks_ram_read_some(search->ram, text_gpa + at, search->block, BLOCK_BYTES + len))
			continue;

		const uint8_t *found = memmem(search->block, BLOCK_BYTES + len - 1, start, len);

		if (found && found[len] >= '2' && found[len] <= '9')
			return true;
	}
	return false;
}

/* The image is all that is mapped at the same distance from its RAM as the text at @gva. */
static void measure_image(struct search *search, struct ks_vspace *space, uint64_t gva)
{
	search->image_bytes = search->absent_bytes = 0;
	for (uint64_t at = gva; at - gva < HINTED_BYTES; at += 2 * MIB) {
		uint64_t gpa = at - search->guess.image_offset;

		if (ks_vspace_translate(space, at) != gpa)
			continue;
		search->image_bytes += 2 * MIB;
		search->absent_bytes += ks_ram_absent_bytes(search->ram, gpa, 2 * MIB);
	}
}

/* Returns where the hint saw kernel text, if it did. */
static uint64_t follow_root(struct search *search, struct ks_guest_hint hint)
{
	uint64_t seen_gpa = KS_NO_GPA, gva;

	for (const struct ks_paging *paging = search->arch->pagings;
	     paging->page_shift && !is_over(search); paging++) {
		struct ks_vspace space = { search->ram, paging, .root_gpa = hint.root_gpa };
		uint64_t gpa = find_text(search->arch, &space, hint, &gva);

		search->lacks_page_table |= gpa == KS_NO_GPA && ks_vspace_lacks_table(&space, gva);
		if (gpa == KS_NO_GPA || gpa == seen_gpa)
			continue;
		seen_gpa = gpa;
		search->guess = (struct ks_image_guess){ gva - gpa, hint.root_gpa };
		probe_range(search, gpa, gpa + HINTED_BYTES, HINTED_STRIDE);
		/* Tables beyond this kernel's image may be left from an earlier boot. */
		if (search->count && !ks_guest_kernel_is_mapped_by(search->found[0], hint.root_gpa))
			ks_guest_kernel_free(search->found[--search->count]);
		if (!search->count)
			measure_image(search, &space, gva);
	}
	return seen_gpa;
}

static uint64_t follow_hint(struct search *search, struct ks_guest_hint hint)
{
	struct ks_guest_hint kernel_half = { hint.root_gpa & ~search->arch->user_root_bit,
					     .code_gva = hint.code_gva };
	uint64_t seen_gpa = follow_root(search, kernel_half);

	if (!search->count && kernel_half.root_gpa != hint.root_gpa)
		seen_gpa = KS_MIN(seen_gpa, follow_root(search, hint));
	return seen_gpa;
}

/* A kernel's variables lie above its tables. Take the nearest, as lower ones may be of old boots.
 */
static void search_below(struct search *search, uint64_t data_gpa)
{
	uint64_t start =
		(data_gpa - KS_MIN(data_gpa, HINTED_BYTES)) / HINTED_STRIDE * HINTED_STRIDE;
	struct ks_guest_kernel *nearest = NULL;

	probe_range(search, start, data_gpa, HINTED_STRIDE);
	for (size_t i = 0; i < search->count; i++) {
		struct ks_guest_kernel *kernel = search->found[i];
		bool holds =
			!kernel->at.end || (data_gpa + kernel->image_offset >= kernel->at.stext &&
					    data_gpa + kernel->image_offset < kernel->at.end);

		ks_guest_kernel_free(holds ? nearest : kernel);
		nearest = holds ? kernel : nearest;
	}
	search->found[0] = nearest;
	search->count = !!nearest;
}

static bool is_large(const struct ks_ram *ram)
{
	uint64_t size = 0;

	KS_VEC_FOR_EACH(region, &ram->regions)
		size += region->size;
	return size > MAX_QUICK_SCAN_BYTES;
}

/* A mere copy of a kernel, such as its file in the page cache, has no working page tables. */
static void drop_copies(struct search *search)
{
	bool any_mapped = false;
	size_t kept = 0;

	for (size_t i = 0; i < search->count; i++)
		any_mapped |= !!search->found[i]->space.paging;
	for (size_t i = 0; i < search->count; i++) {
		if (any_mapped && !search->found[i]->space.paging)
			ks_guest_kernel_free(search->found[i]);
		else
			search->found[kept++] = search->found[i];
	}
	search->count = kept;
}

/* Returns the number of the kernel whose clock runs, or the count if none's does. */
static size_t wait_for_tick(const struct search *search)
{
	uint64_t ticks[MAX_KERNELS];

	for (size_t i = 0; i < search->count; i++)
		ticks[i] = ks_guest_ticks(search->found[i]);
	for (int waited_ms = 0; waited_ms < TICK_WAIT_MS; waited_ms += TICK_POLL_MS) {
		usleep(TICK_POLL_MS * 1000);
		for (size_t i = 0; i < search->count; i++)
			if (ticks[i] && ks_guest_ticks(search->found[i]) > ticks[i])
				return i;
	}
	return search->count;
}

/* The gaps between an image's sections may never have been touched, but they are small. */
static bool lacks_much_of_image(const struct search *search)
{
	return search->absent_bytes > search->image_bytes / 4 && search->absent_bytes >= MIB;
}

static int explain_absence(struct search *search, struct ks_guest_hint hint, uint64_t text_gpa,
			   struct ks_error *err)
{
	static const char causes[] = "swapped out, or not yet restored from a snapshot";

	if (hint.root_gpa && (ks_ram_absent_bytes(search->ram, hint.root_gpa, 1) ||
			      (text_gpa == KS_NO_GPA && search->lacks_page_table)))
		return ks_fail(err, -ENODATA,
			       "even its page tables are not resident on the host (%s), and no "
			       "kernel is found in what is",
			       causes);
	if (lacks_much_of_image(search))
		return ks_fail(err, -ENODATA,
			       "%" PRIu64 " of the %" PRIu64 " MiB of its kernel are not resident "
			       "on the host (%s), and its symbol tables are not in the rest",
			       search->absent_bytes / MIB, search->image_bytes / MIB, causes);
	if (search->saw_part_of_tables)
		return ks_fail(err, -ENODATA,
			       "the pages needed to decode its kernel's symbol tables are not "
			       "resident on the host (%s)",
			       causes);
	if (search->absent_bytes && (search->saw_addresses || has_banner(search, text_gpa)))
		return ks_fail(err, -ENODATA,
			       "it runs Linux, but no symbol tables are found, and %" PRIu64
			       " KiB of its kernel are not resident on the host (%s)",
			       search->absent_bytes / KIB, causes);
	if (text_gpa != KS_NO_GPA && has_banner(search, text_gpa))
		return ks_fail(err, -ENOENT,
			       "it runs Linux, but no symbol tables are found (it may lack "
			       "CONFIG_KALLSYMS)");
	return ks_fail(err, -ENOENT,
		       "it runs no 64-bit Linux with kallsyms, or has not booted yet");
}

int ks_guest_kernel_find(const struct ks_guest_arch *arch, const struct ks_ram *ram,
			 struct ks_guest_hint hint, struct ks_guest_kernel **out,
			 struct ks_error *err)
{
	KS_SCOPED(search) search = { arch, ram, .wanted = 1 };

	search.block = ks_calloc(1, BLOCK_BYTES + KS_KALLSYMS_TOKENS_MAX_BYTES);

	uint64_t text_gpa = hint.root_gpa ? follow_hint(&search, hint) : KS_NO_GPA;

	search.wanted = MAX_KERNELS;
	search.guess = (struct ks_image_guess){ 0 };
	search.decodes = 0;
	if (!search.count && hint.data_gpa)
		search_below(&search, hint.data_gpa);

	/* Where the image has a range of its own, the hint has led to the one that runs. */
	bool is_elsewhere_in_vain = arch->image_range_gva && lacks_much_of_image(&search);

	if (!search.count && !is_elsewhere_in_vain && !(hint.skip_full_scan && is_large(ram))) {
		search.decodes = 0;
		probe_range(&search, 0, UINT64_MAX, BLIND_STRIDE);
		drop_copies(&search);
	}
	if (!search.count)
		return explain_absence(&search, hint, text_gpa, err);

	/* A find without page tables may be a kernel that is only being unpacked. */
	const struct ks_guest_kernel *first = search.found[0];
	bool is_in_use = first->space.paging || (first->guess.image_offset &&
						 first->guess.image_offset == first->image_offset);
	bool is_plain = search.count == 1 && (is_in_use || !first->at.root_table);
	size_t alive = is_plain ? 0 : wait_for_tick(&search);

	if (alive == search.count && !ks_guest_ticks(first) &&
	    !ks_guest_copy_is_whole(first->kallsyms_copy))
		return ks_fail(err, -ENODATA,
			       "too little of its kernel is resident on the host to confirm that "
			       "it is running");
	if (alive == search.count)
		return ks_fail(
			err, -ENOENT,
			"its RAM holds kernel images, but none of them appears to be running");
	*out = KS_TAKE(search.found[alive]);
	ks_guest_kernel_read_layout(*out);
	return 0;
}
