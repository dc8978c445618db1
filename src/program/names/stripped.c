#include "program/names/stripped.h"

#include <elf.h>

/* The size of a section is untrusted, and a sparse file can be of any size. */
#define MAX_PART_BYTES ((uint64_t)256 << 20)

struct kept_part {
	uint64_t offset, size;
	uint8_t *bytes;
};

struct ks_stripped {
	const struct ks_elf *elf; /* NULL once the parts are kept; the rest is then a hole */
	KS_VEC(struct kept_part) parts;
	struct ks_image *image;
	struct ks_functions *functions;
};

static bool read_bytes(void *context, uint64_t offset, void *to, size_t size)
{
	const struct ks_stripped *stripped = context;

	KS_VEC_FOR_EACH(part, &stripped->parts) {
		uint64_t inside = offset - part->offset;

		if (inside <= part->size && size <= part->size - inside) {
			memcpy(to, part->bytes + inside, size);
			return true;
		}
	}
	return stripped->elf && ks_elf_read(stripped->elf, offset, to, size);
}

/* The range grows to whole pages, because readers of an image may ask for a page at a time. */
static void keep(struct ks_stripped *stripped, uint64_t offset, uint64_t size)
{
	uint64_t file_size = stripped->image->source.size;

	if (!size || size > MAX_PART_BYTES || offset >= file_size)
		return;

	struct kept_part part = { .offset = offset - offset % 4096 };

	part.size = KS_MIN(KS_ALIGN_UP(offset + size, 4096), file_size) - part.offset;
	part.bytes = ks_realloc(NULL, part.size, 1);
	if (ks_elf_read(stripped->elf, part.offset, part.bytes, part.size))
		KS_VEC_PUSH(&stripped->parts, part);
	else
		free(part.bytes);
}

struct ks_stripped *ks_stripped_read(const struct ks_elf *elf)
{
	static const char *const wanted[] = { ".shstrtab", ".eh_frame_hdr", ".eh_frame",
					      ".gopclntab", ".data.rel.ro.gopclntab" };
	struct ks_stripped *stripped = KS_NEW(struct ks_stripped);
	struct ks_image_part section;

	stripped->elf = elf;

	struct ks_image *image = stripped->image =
		ks_image_new((struct ks_image_source){ read_bytes, stripped, ks_elf_size(elf) });

	if (!image->abi) {
		ks_stripped_free(stripped);
		return NULL;
	}
	keep(stripped, image->sections_offset, image->section_count * sizeof(Elf64_Shdr));
	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++)
		if (ks_image_section_named(image, wanted[i], &section))
			keep(stripped, section.offset, section.size);
	stripped->elf = NULL;
	stripped->functions = ks_functions_new(image);
	return stripped;
}

void ks_stripped_free(struct ks_stripped *stripped)
{
	if (!stripped)
		return;
	ks_functions_free(stripped->functions);
	ks_image_free(stripped->image);
	KS_VEC_FOR_EACH(part, &stripped->parts)
		free(part->bytes);
	free(stripped->parts.items);
	free(stripped);
}

bool ks_stripped_find(struct ks_stripped *stripped, uint64_t offset, struct ks_function *out)
{
	return stripped && ks_functions_find(stripped->functions, offset, out);
}
