#include "program/image.h"

#include <elf.h>

#include "program/eh_frame.h"
#include "program/go_tables.h"

#define MAX_SEGMENTS 64
#define MAX_SECTIONS 256
#define MAX_NOTES_BYTES 1024
#define PAGE_BYTES 4096

bool ks_image_read(struct ks_image *image, uint64_t offset, void *to, size_t size)
{
	if (offset > image->source.size || size > image->source.size - offset)
		return false;
	if (image->source.read(image->source.context, offset, to, size))
		return true;
	image->misses++;
	return false;
}

bool ks_image_read_address(struct ks_image *image, uint64_t address, void *to, size_t size)
{
	return ks_image_read(image, ks_image_offset_of(image, address), to, size);
}

size_t ks_image_read_some(struct ks_image *image, uint64_t offset, void *to, size_t room)
{
	size_t size = offset < image->source.size ? KS_MIN(room, image->source.size - offset) : 0;
	size_t done = 0;

	for (size_t len; done < size; done += len) {
		len = KS_MIN(size - done, PAGE_BYTES - (offset + done) % PAGE_BYTES);
		if (!ks_image_read(image, offset + done, (uint8_t *)to + done, len))
			break;
	}
	return done;
}

uint64_t ks_image_offset_of(const struct ks_image *image, uint64_t address)
{
	KS_VEC_FOR_EACH(segment, &image->segments)
		if (segment->type == PT_LOAD && address - segment->address < segment->size)
			return address - segment->address + segment->offset;
	return KS_NOT_IN_IMAGE;
}

uint64_t ks_image_address_of(const struct ks_image *image, uint64_t offset)
{
	KS_VEC_FOR_EACH(segment, &image->segments)
		if (segment->type == PT_LOAD && offset - segment->offset < segment->size)
			return offset - segment->offset + segment->address;
	return KS_NOT_IN_IMAGE;
}

const struct ks_image_part *ks_image_segment(const struct ks_image *image, uint32_t type)
{
	KS_VEC_FOR_EACH(segment, &image->segments)
		if (segment->type == type)
			return segment;
	return NULL;
}

static bool read_section(struct ks_image *image, size_t index, struct ks_image_part *out,
			 uint64_t *name_at)
{
	uint8_t header[sizeof(Elf64_Shdr)];

	if (index >= image->section_count ||
	    !ks_image_read(image, image->sections_offset + index * sizeof(header), header,
			   sizeof(header)))
		return false;
	*name_at = KS_ELF_FIELD(header, Elf64_Shdr, sh_name);
	*out = (struct ks_image_part){
		.type = (uint32_t)KS_ELF_FIELD(header, Elf64_Shdr, sh_type),
		.link = (uint32_t)KS_ELF_FIELD(header, Elf64_Shdr, sh_link),
		.flags = KS_ELF_FIELD(header, Elf64_Shdr, sh_flags),
		.offset = KS_ELF_FIELD(header, Elf64_Shdr, sh_offset),
		.address = KS_ELF_FIELD(header, Elf64_Shdr, sh_addr),
		.size = KS_ELF_FIELD(header, Elf64_Shdr, sh_size),
	};
	if (out->type == SHT_NOBITS)
		out->size = 0;
	return true;
}

bool ks_image_section_at(struct ks_image *image, size_t index, struct ks_image_part *out)
{
	uint64_t name_at;

	return read_section(image, index, out, &name_at);
}

bool ks_image_section_named(struct ks_image *image, const char *name, struct ks_image_part *out)
{
	struct ks_image_part names;
	uint64_t name_at;
	char found[32];
	size_t size = KS_MIN(strlen(name) + 1, sizeof(found));

	if (!ks_image_section_at(image, image->names_section, &names))
		return false;
	for (size_t i = 0; i < MAX_SECTIONS && read_section(image, i, out, &name_at); i++)
		if (ks_image_read(image, names.offset + name_at, found, size) &&
		    !memcmp(found, name, size))
			return true;
	return false;
}

static void read_build_id(struct ks_image *image)
{
	uint8_t notes[MAX_NOTES_BYTES];

	KS_VEC_FOR_EACH(segment, &image->segments) {
		size_t size = KS_MIN(segment->size, sizeof(notes));

		if (segment->type == PT_NOTE && !image->build_id.len &&
		    ks_image_read(image, segment->offset, notes, size))
			image->build_id = ks_build_id_from_notes((struct ks_span){ notes, size });
	}
}

static void read_header(struct ks_image *image)
{
	uint8_t header[sizeof(Elf64_Ehdr)], table[MAX_SEGMENTS * sizeof(Elf64_Phdr)];

	if (!ks_image_read(image, 0, header, sizeof(header)) ||
	    memcmp(header, ELFMAG, SELFMAG) != 0 || header[EI_CLASS] != ELFCLASS64 ||
	    header[EI_DATA] != ELFDATA2LSB)
		return;

	const struct ks_abi *abi =
		ks_abi_of_machine((uint16_t)KS_ELF_FIELD(header, Elf64_Ehdr, e_machine));
	size_t size = KS_MIN(KS_ELF_FIELD(header, Elf64_Ehdr, e_phnum), MAX_SEGMENTS) *
		      sizeof(Elf64_Phdr);

	if (!abi || !ks_image_read(image, KS_ELF_FIELD(header, Elf64_Ehdr, e_phoff), table, size))
		return;
	for (const uint8_t *at = table; at < table + size; at += sizeof(Elf64_Phdr))
		*KS_VEC_ADD(&image->segments) = (struct ks_image_part){
			.type = (uint32_t)KS_ELF_FIELD(at, Elf64_Phdr, p_type),
			.flags = KS_ELF_FIELD(at, Elf64_Phdr, p_flags),
			.offset = KS_ELF_FIELD(at, Elf64_Phdr, p_offset),
			.address = KS_ELF_FIELD(at, Elf64_Phdr, p_vaddr),
			.size = KS_ELF_FIELD(at, Elf64_Phdr, p_filesz),
		};
	image->abi = abi;
	image->entry_address = KS_ELF_FIELD(header, Elf64_Ehdr, e_entry);
	image->sections_offset = KS_ELF_FIELD(header, Elf64_Ehdr, e_shoff);
	image->section_count = (uint16_t)KS_ELF_FIELD(header, Elf64_Ehdr, e_shnum);
	image->names_section = (uint16_t)KS_ELF_FIELD(header, Elf64_Ehdr, e_shstrndx);
}

void ks_image_retry(struct ks_image *image)
{
	static uint64_t last_serial;

	image->serial = __atomic_add_fetch(&last_serial, 1, __ATOMIC_RELAXED);
	if (!image->abi)
		read_header(image);
	read_build_id(image);
}

struct ks_image *ks_image_new(struct ks_image_source source)
{
	struct ks_image *image = KS_NEW(struct ks_image);

	image->source = source;
	ks_image_retry(image);
	image->id = image->serial;
	return image;
}

static bool read_bytes(void *context, uint64_t offset, void *to, size_t size)
{
	memcpy(to, ((const struct ks_span *)context)->data + offset, size);
	return true;
}

struct ks_image *ks_image_of_bytes(const struct ks_span *bytes)
{
	return ks_image_new((struct ks_image_source){ read_bytes, (void *)bytes, bytes->len });
}

size_t ks_image_tables_bytes(const struct ks_image *image)
{
	return ks_fde_index_bytes(image->fdes) + ks_go_tables_bytes(image->go);
}

void ks_image_drop_tables(struct ks_image *image)
{
	ks_fde_index_free(KS_TAKE(image->fdes));
	ks_go_tables_free(KS_TAKE(image->go));
}

void ks_image_free(struct ks_image *image)
{
	if (!image)
		return;
	ks_image_drop_tables(image);
	free(image->segments.items);
	free(image);
}
