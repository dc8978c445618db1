#include "guest/kernel/landmarks.h"

#include <elf.h>
#include <linux/btf.h>

#include "guest/kernel/symbols.h"

#define MIB (UINT64_C(1) << 20)
#define BLOCK_BYTES ((size_t)256 << 10)
#define OVERLAP_BYTES 32
#define PAGE_BYTES 4096
/* Each check is a read of its own, and a guest can fill its image with what we look for. */
#define MAX_CHECKS 64
#define MAX_SCAN_BYTES (64 * MIB)
#define MIN_BTF_TYPES_BYTES 256
#define MAX_VDSO_BYTES MIB
/* The members of a task_struct that matter here lie within this distance of each other. */
#define TASK_BYTES 8192
#define TEXT_ALIGNMENT 65536

/* Returns what was looked for, given a place that may hold it; or 0. */
typedef uint64_t place_check(const struct ks_guest_kernel *kernel, uint64_t gpa);

struct landmark {
	const char *bytes;
	size_t len;
	place_check *check;
};

static uint64_t scan(const struct ks_guest_kernel *kernel, uint64_t gpa, uint64_t end_gpa,
		     struct landmark wanted)
{
	KS_AUTO_FREE uint8_t *block = ks_realloc(NULL, BLOCK_BYTES + OVERLAP_BYTES, 1);
	const uint8_t *end = block + BLOCK_BYTES + wanted.len - 1;
	size_t checks = 0;

	for (end_gpa = KS_MIN(end_gpa, gpa + MAX_SCAN_BYTES); gpa < end_gpa; gpa += BLOCK_BYTES) {
		if (!ks_ram_read_some(&kernel->ram, gpa, block, BLOCK_BYTES + OVERLAP_BYTES))
			continue;
		for (const uint8_t *at = block;
		     (at = memmem(at, (size_t)(end - at), wanted.bytes, wanted.len)); at++) {
			uint64_t found = wanted.check(kernel, gpa + (uint64_t)(at - block));

			if (found || ++checks == MAX_CHECKS)
				return found;
		}
	}
	return 0;
}

#define LANDMARK(text, check) ((struct landmark){ text, sizeof(text) - 1, check })

/* x86-64 gives the gap between its text and its constants to the page allocator. */
static uint64_t constants_gpa(const struct ks_guest_kernel *kernel)
{
	uint64_t align = kernel->arch->image_range_gva ? 2 * MIB : 1;
	uint64_t gpa = KS_ALIGN_UP(kernel->at.etext, align) - kernel->image_offset;

	return gpa <= kernel->tokens_gpa ? gpa : kernel->at.stext - kernel->image_offset;
}

/* The code that runs at boot follows the constants. */
static uint64_t constants_end_gpa(const struct ks_guest_kernel *kernel)
{
	return kernel->at.init_text ? kernel->at.init_text - kernel->image_offset : UINT64_MAX;
}

/* Unlike a format string that speaks of one, a banner has a release in it. */
static uint64_t check_banner(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	uint8_t first = (uint8_t)ks_ram_u64(&kernel->ram, gpa + strlen(KS_BANNER));

	return first >= '2' && first <= '9' ? gpa + kernel->image_offset : 0;
}

/* Returns the size of the BTF at @gpa, or 0. A module's, or a BPF program's, has fewer types. */
static uint64_t btf_bytes(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	uint8_t head[sizeof(struct btf_header)];

	if (!ks_ram_read(&kernel->ram, gpa, head, sizeof(head)))
		return 0;

	uint64_t types = ks_guest_uint(head + offsetof(struct btf_header, type_len), 4);
	uint64_t strings = ks_guest_uint(head + offsetof(struct btf_header, str_len), 4);
	uint64_t strings_at = ks_guest_uint(head + offsetof(struct btf_header, str_off), 4);
	uint64_t head_bytes = ks_guest_uint(head + offsetof(struct btf_header, hdr_len), 4);

	if (head_bytes < sizeof(head) || head_bytes > PAGE_BYTES || strings_at < types ||
	    strings_at > types + PAGE_BYTES ||
	    types < KS_MAX(kernel->symbols->list.entries.len, MIN_BTF_TYPES_BYTES))
		return 0;
	return head_bytes + strings_at + strings;
}

static uint64_t check_btf(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	return btf_bytes(kernel, gpa) ? gpa + kernel->image_offset : 0;
}

/* Returns the size of the 64-bit vdso at @gpa, or 0. Its section headers come last. */
static uint64_t vdso_bytes(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	static const char name[] = "linux-vdso.so.1";
	uint8_t page[PAGE_BYTES];

	if (gpa % PAGE_BYTES || !ks_ram_read(&kernel->ram, gpa, page, sizeof(page)) ||
	    !memmem(page, sizeof(page), name, sizeof(name)))
		return 0;

	uint64_t size = ks_guest_uint(page + offsetof(Elf64_Ehdr, e_shoff), 8) +
			ks_guest_uint(page + offsetof(Elf64_Ehdr, e_shnum), 2) * sizeof(Elf64_Shdr);

	return size <= MAX_VDSO_BYTES ? KS_ALIGN_UP(size, PAGE_BYTES) : 0;
}

static uint64_t check_vdso(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	return vdso_bytes(kernel, gpa) ? gpa + kernel->image_offset : 0;
}

/* The words that surround a place in a task. */
struct surroundings {
	uint64_t gpa, words[2 * TASK_BYTES / 8];
};

static void read_around(const struct ks_guest_kernel *kernel, uint64_t gpa,
			struct surroundings *out)
{
	out->gpa = gpa / 8 * 8 - TASK_BYTES;
	ks_ram_read_some(&kernel->ram, out->gpa, out->words, sizeof(out->words));
	for (size_t i = 0; i < KS_ARRAY_LEN(out->words); i++)
		out->words[i] = ks_guest_uint((const uint8_t *)&out->words[i], 8);
}

static bool is_first_name(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	char name[16];

	return ks_ram_read(&kernel->ram, gpa, name, sizeof(name)) &&
	       (!memcmp(name, (char[16]){ "swapper/0" }, sizeof(name)) ||
		!memcmp(name, (char[16]){ "swapper" }, sizeof(name)));
}

/*
 * init_task is its own parent in both senses and its own group leader, so it holds its own gva
 * three times. The head of an empty list does so only twice.
 */
static uint64_t first_task_around(const struct ks_guest_kernel *kernel, uint64_t name_gpa,
				  uint64_t image_offset)
{
	struct surroundings near;

	read_around(kernel, name_gpa, &near);
	for (size_t i = 0; i < KS_ARRAY_LEN(near.words); i++) {
		uint64_t gpa = near.words[i] - image_offset;
		size_t count = 0;

		if (gpa < near.gpa || gpa > name_gpa)
			continue;
		for (size_t inner = (gpa - near.gpa) / 8; inner < KS_ARRAY_LEN(near.words); inner++)
			count += near.words[inner] == near.words[i];
		if (count >= 3)
			return near.words[i];
	}
	return 0;
}

static uint64_t check_first_task(const struct ks_guest_kernel *kernel, uint64_t name_gpa)
{
	return is_first_name(kernel, name_gpa)
		       ? first_task_around(kernel, name_gpa, kernel->image_offset)
		       : 0;
}

/* A task has empty lists, whose heads point to themselves. The offset must align the text. */
static uint64_t offset_by_empty_list(const struct ks_guest_kernel *kernel, uint64_t gpa)
{
	struct surroundings near;

	read_around(kernel, gpa, &near);
	for (size_t i = 0; i + 1 < KS_ARRAY_LEN(near.words); i++) {
		uint64_t offset = near.words[i] - (near.gpa + 8 * i);

		if (ks_is_kernel_gva(near.words[i]) && near.words[i] == near.words[i + 1] &&
		    !((kernel->at.stext + offset) % TEXT_ALIGNMENT))
			return offset;
	}
	return 0;
}

static uint64_t check_offset(const struct ks_guest_kernel *kernel, uint64_t name_gpa)
{
	uint64_t offset =
		is_first_name(kernel, name_gpa) ? offset_by_empty_list(kernel, name_gpa) : 0;

	return offset && first_task_around(kernel, name_gpa, offset) ? offset : 0;
}

uint64_t ks_guest_offset_by_first_task(const struct ks_guest_kernel *kernel)
{
	if (kernel->at.init_task)
		return offset_by_empty_list(kernel, kernel->at.init_task);
	return scan(kernel, kernel->at.etext, UINT64_MAX, LANDMARK("swapper", check_offset));
}

/* Returns the gva of the entry that exports a function which every module needs, or 0. */
static uint64_t find_an_export(const struct ks_guest_kernel *kernel)
{
	static const char name[] = "kfree";
	KS_AUTO_FREE uint8_t *block = ks_realloc(NULL, BLOCK_BYTES + 8, 1);
	uint64_t size, function = ks_guest_symbol_range(kernel, name, &size);
	uint64_t gpa = kernel->tokens_gpa / 4 * 4, checks = 0;
	uint64_t end_gpa = KS_MIN(constants_end_gpa(kernel), gpa + MAX_SCAN_BYTES);

	for (; function && gpa < end_gpa; gpa += BLOCK_BYTES) {
		size = ks_ram_read_some(&kernel->ram, gpa, block, BLOCK_BYTES + 8) ? BLOCK_BYTES
										   : 0;
		for (size_t at = 0; at < size; at += 4) {
			uint64_t gva = gpa + at + kernel->image_offset;
			char found[sizeof(name)];

			if (ks_guest_uint(block + at, 4) == (uint32_t)(function - gva) &&
			    checks++ < MAX_CHECKS &&
			    ks_guest_image_read(kernel, gva + 4 + ks_guest_uint(block + at + 4, 4),
						found, sizeof(found)) &&
			    !memcmp(found, name, sizeof(name)))
				return gva;
		}
	}
	return 0;
}

static void find_exports(struct ks_guest_kernel *kernel)
{
	KS_SCOPED(ks_kallsyms_list) list = { 0 };
	uint64_t gva = find_an_export(kernel);
	struct ks_exports exports = gva ? ks_exports_around(kernel, gva) : (struct ks_exports){ 0 };

	/* A table that runs into an absent page may go on beyond it. */
	if (!exports.count ||
	    ks_ram_absent_bytes(&kernel->ram,
				exports.gva - exports.entry_bytes - kernel->image_offset,
				(uint64_t)(exports.count + 2) * exports.entry_bytes))
		return;
	ks_exports_read(kernel, NULL, exports, &list);
	ks_known_symbols_add(&kernel->at, &list, 0);
	if (list.entries.len)
		kernel->exports = exports;
}

void ks_guest_find_landmarks(struct ks_guest_kernel *kernel)
{
	struct ks_known_symbols *at = &kernel->at;
	uint64_t from = constants_gpa(kernel), to = constants_end_gpa(kernel);

	if (!at->banner)
		at->banner = scan(kernel, from, to, LANDMARK(KS_BANNER, check_banner));
	if (at->module_printer && !kernel->exports.count)
		find_exports(kernel);
	if (at->btf_reader && !at->btf)
		at->btf = scan(kernel, from, to, LANDMARK("\x9f\xeb\x01\x00", check_btf));
	if (at->btf && at->btf_end <= at->btf)
		at->btf_end = at->btf + btf_bytes(kernel, at->btf - kernel->image_offset);
	if (!at->vdso_image && !at->vdso_start)
		at->vdso_start = scan(kernel, from, to, LANDMARK(ELFMAG "\x02\x01", check_vdso));
	if (at->vdso_start && at->vdso_end <= at->vdso_start)
		at->vdso_end =
			at->vdso_start + vdso_bytes(kernel, at->vdso_start - kernel->image_offset);
	if (!at->init_task)
		at->init_task =
			scan(kernel, from, UINT64_MAX, LANDMARK("swapper", check_first_task));
}
