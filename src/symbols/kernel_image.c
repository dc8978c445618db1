#include "symbols/kernel_image.h"

#include <elf.h>

#include "base/cursor.h"
#include "base/decompress.h"
#include "symbols/kallsyms_tables.h"

#define MAX_KERNEL_BYTES ((size_t)1 << 30)
#define MAX_DECODES 16
/* The address assumed for an image that states none. The recording gives the real one. */
#define NOMINAL_ADDRESS UINT64_C(0xffffffff81000000)

static struct ks_cursor cursor_at(struct ks_span image, uint64_t offset)
{
	struct ks_cursor cur = ks_cursor_over(image.data, image.len, KS_HOST_IS_BIG_ENDIAN);

	ks_cursor_bytes(&cur, offset);
	return cur;
}

static uint64_t field_at(struct ks_span image, uint64_t offset, size_t size)
{
	struct ks_cursor cur = cursor_at(image, offset);

	return ks_cursor_uint(&cur, size);
}

static bool has_mark(struct ks_span image, size_t offset, const char *mark)
{
	return image.len >= offset + strlen(mark) &&
	       !memcmp(image.data + offset, mark, strlen(mark));
}

/* Returns the compressed kernel inside an x86 bzImage or an EFI zboot file, or an empty span. */
static struct ks_span payload_of(struct ks_span image)
{
	uint64_t fields_at, origin = 0;

	if (has_mark(image, 0x202, "HdrS")) {
		fields_at = 0x248;
		origin = 512 * (field_at(image, 0x1f1, 1) + 1);
	} else if (has_mark(image, 4, "zimg")) {
		fields_at = 8;
	} else {
		return (struct ks_span){ 0 };
	}

	struct ks_cursor whole = cursor_at(image, origin + field_at(image, fields_at, 4));
	struct ks_cursor payload = ks_cursor_part(&whole, field_at(image, fields_at + 4, 4));

	return (struct ks_span){ payload.data, payload.len };
}

/* Returns the difference between a link-time address and its offset in the file. */
static uint64_t link_offset(struct ks_span image)
{
	if (!has_mark(image, 0, ELFMAG))
		return NOMINAL_ADDRESS;

	uint64_t first = field_at(image, offsetof(Elf64_Ehdr, e_phoff), 8);

	return field_at(image, first + offsetof(Elf64_Phdr, p_vaddr), 8) -
	       field_at(image, first + offsetof(Elf64_Phdr, p_offset), 8);
}

/* A raw image has no program headers, but its symbols show where its notes are. */
static struct ks_build_id build_id_of(struct ks_span image, const struct ks_kallsyms_list *list,
				      uint64_t offset)
{
	uint64_t start = 0, end = 0;

	KS_VEC_FOR_EACH(entry, &list->entries) {
		const char *name = ks_kallsyms_entry_name(list, entry);

		if (!strcmp(name, "_text") && !has_mark(image, 0, ELFMAG))
			offset = entry->address;
		else if (!strcmp(name, "__start_notes"))
			start = entry->address;
		else if (!strcmp(name, "__stop_notes"))
			end = entry->address;
	}

	struct ks_cursor whole = cursor_at(image, start - offset);
	struct ks_cursor notes = ks_cursor_part(&whole, end - start);

	return ks_build_id_from_notes((struct ks_span){ notes.data, notes.len });
}

static int decode_plain(struct ks_span image, struct ks_kallsyms **out, struct ks_error *err)
{
	KS_SCOPED(ks_kallsyms_list) list = { 0 };
	size_t at = 0;

	for (int tries = 0; !list.entries.len; tries++, at++) {
		if (tries == MAX_DECODES || !ks_kallsyms_find_tokens(image, &at))
			return ks_fail(err, -EBADMSG,
				       "it is not a 64-bit Linux kernel with kallsyms tables; give "
				       "a vmlinux, bzImage or Image, or a copy of /proc/kallsyms");
		ks_kallsyms_decode_tables(image, at, &list);
	}
	if (list.floating)
		ks_kallsyms_list_move(&list, link_offset(image));
	KS_TRY(ks_kallsyms_list_index(&list, out, err));
	(*out)->build_id = build_id_of(image, &list, link_offset(image));
	(*out)->file = list.names;
	list.names = (struct ks_buf){ 0 };
	return 0;
}

int ks_kernel_image_decode(struct ks_span image, struct ks_kallsyms **out, struct ks_error *err)
{
	struct ks_span payload = payload_of(image);
	KS_SCOPED(ks_buf) plain = { 0 };

	if (!payload.len)
		return decode_plain(image, out, err);
	if (!ks_compression_name(payload))
		return ks_fail(err, -ENOTSUP,
			       "its kernel is not compressed with gzip, xz or zstd; unpack it with "
			       "the kernel's scripts/extract-vmlinux");
	KS_TRY(ks_decompress(payload, MAX_KERNEL_BYTES, &plain, err));
	return decode_plain((struct ks_span){ plain.items, plain.len }, out, err);
}
