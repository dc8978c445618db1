#include "symbols/jit_image.h"

#include <elf.h>
#include <xxhash.h>

#include "base/file.h"

#define PIECE_BYTES ((size_t)256 << 10)
#define NOTE_AT (sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr))
#define NOTE_BYTES (sizeof(Elf64_Nhdr) + sizeof(ELF_NOTE_GNU) + KS_BUILD_ID_MAX_BYTES)

enum { NO_SECTION, NOTE, TEXT, SYMBOLS, NAMES, SECTION_NAMES, SECTION_COUNT };

struct section {
	const char *name;
	uint32_t type;
	uint64_t flags, offset, size;
};

/* Pieces of zeroes become holes, so that a sparse dump cannot fill the disk. */
static int copy_text(int fd, int dump_fd, uint64_t size, struct ks_build_id *build_id)
{
	KS_AUTO_FREE uint8_t *piece = ks_realloc(NULL, PIECE_BYTES, 1);
	struct {
		XXH128_hash_t all, piece;
	} hashes = { 0 };

	for (uint64_t at = 0; at < size; at += PIECE_BYTES) {
		size_t len = KS_MIN(size - at, PIECE_BYTES);
		ssize_t got = ks_pread_all(dump_fd, piece, len, at);

		if (got != (ssize_t)len)
			return got < 0 ? (int)got : -ESTALE;
		hashes.piece = XXH3_128bits(piece, len);
		hashes.all = XXH3_128bits(&hashes, sizeof(hashes));
		if (!*piece && !memcmp(piece, piece + 1, len - 1))
			continue;
		if (lseek(fd, (off_t)(KS_JIT_IMAGE_TEXT_AT + at), SEEK_SET) < 0)
			return ks_errno();
		KS_TRY(ks_write_all(fd, piece, len));
	}
	*build_id = ks_build_id_of((const uint8_t *)&hashes, KS_BUILD_ID_MAX_BYTES);
	return 0;
}

static void put_symbols(struct ks_buf *out, const struct ks_symtab *functions)
{
	size_t name_at = 1;

	ks_buf_zeroes(out, sizeof(Elf64_Sym));
	KS_VEC_FOR_EACH(function, &functions->symbols) {
		ks_buf_u32(out, (uint32_t)name_at);
		ks_buf_u8(out, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC));
		ks_buf_u8(out, STV_DEFAULT);
		ks_buf_u16(out, TEXT);
		ks_buf_u64(out, KS_JIT_IMAGE_TEXT_AT + function->start);
		ks_buf_u64(out, function->size);
		name_at += strlen(function->name) + 1;
	}
}

/* Appends the sections that follow the text, which @out is to be written at @at, and places them.
 */
static void put_tables(struct ks_buf *out, uint64_t at, const struct ks_symtab *functions,
		       struct section *sections)
{
	sections[SYMBOLS].offset = at;
	put_symbols(out, functions);
	sections[NAMES].offset = at + out->len;
	ks_buf_u8(out, 0);
	KS_VEC_FOR_EACH(function, &functions->symbols)
		ks_buf_string(out, function->name);
	sections[SECTION_NAMES].offset = at + out->len;
	for (size_t i = 0; i < SECTION_COUNT; i++)
		ks_buf_string(out, sections[i].name);
	for (size_t i = SYMBOLS; i < SECTION_COUNT; i++)
		sections[i].size = (i == SECTION_NAMES ? at + out->len : sections[i + 1].offset) -
				   sections[i].offset;
}

static void put_section_headers(struct ks_buf *out, const struct section *sections)
{
	size_t name_at = 1;

	ks_buf_zeroes(out, sizeof(Elf64_Shdr));
	for (size_t i = 1; i < SECTION_COUNT; i++) {
		const struct section *section = &sections[i];

		ks_buf_u32(out, (uint32_t)name_at);
		ks_buf_u32(out, section->type);
		ks_buf_u64(out, section->flags);
		ks_buf_u64(out, section->flags & SHF_ALLOC ? section->offset : 0);
		ks_buf_u64(out, section->offset);
		ks_buf_u64(out, section->size);
		ks_buf_u32(out, i == SYMBOLS ? NAMES : 0);
		ks_buf_u32(out, i == SYMBOLS); /* the first global symbol */
		ks_buf_u64(out, i == SYMBOLS ? 8 : i == NOTE ? 4 : 1);
		ks_buf_u64(out, i == SYMBOLS ? sizeof(Elf64_Sym) : 0);
		name_at += strlen(section->name) + 1;
	}
}

/* Addresses equal offsets. */
static void put_segment(struct ks_buf *out, uint32_t type, uint64_t offset, uint64_t size)
{
	ks_buf_u32(out, type);
	ks_buf_u32(out, type == PT_LOAD ? PF_R | PF_X : PF_R);
	for (int i = 0; i < 3; i++)
		ks_buf_u64(out, offset);
	ks_buf_u64(out, size);
	ks_buf_u64(out, size);
	ks_buf_u64(out, type == PT_LOAD ? KS_JIT_IMAGE_TEXT_AT : 4);
}

static void put_head(struct ks_buf *out, const struct ks_jitdump *dump,
		     const struct section *sections, const struct ks_build_id *build_id)
{
	uint8_t *ident = memcpy(ks_buf_zeroes(out, EI_NIDENT), ELFMAG, SELFMAG);

	ident[EI_CLASS] = ELFCLASS64;
	ident[EI_DATA] = dump->swap != KS_HOST_IS_BIG_ENDIAN ? ELFDATA2MSB : ELFDATA2LSB;
	ident[EI_VERSION] = EV_CURRENT;
	ks_buf_u16(out, ET_DYN);
	ks_buf_u16(out, dump->elf_machine);
	ks_buf_u32(out, EV_CURRENT);
	ks_buf_u64(out, 0); /* the entry point */
	ks_buf_u64(out, sizeof(Elf64_Ehdr));
	ks_buf_u64(out, KS_ALIGN_UP(NOTE_AT + NOTE_BYTES, 8));
	ks_buf_u32(out, 0); /* flags */
	ks_buf_u16(out, sizeof(Elf64_Ehdr));
	ks_buf_u16(out, sizeof(Elf64_Phdr));
	ks_buf_u16(out, 2);
	ks_buf_u16(out, sizeof(Elf64_Shdr));
	ks_buf_u16(out, SECTION_COUNT);
	ks_buf_u16(out, SECTION_NAMES);

	put_segment(out, PT_LOAD, 0, KS_JIT_IMAGE_TEXT_AT + dump->whole_size);
	put_segment(out, PT_NOTE, NOTE_AT, NOTE_BYTES);

	ks_buf_u32(out, sizeof(ELF_NOTE_GNU));
	ks_buf_u32(out, sizeof(build_id->bytes));
	ks_buf_u32(out, NT_GNU_BUILD_ID);
	ks_buf_string(out, ELF_NOTE_GNU);
	ks_buf_put(out, build_id->bytes, sizeof(build_id->bytes));
	ks_buf_pad(out, 0, 8);
	put_section_headers(out, sections);
}

static int write_at(int fd, uint64_t at, const struct ks_buf *bytes)
{
	return lseek(fd, (off_t)at, SEEK_SET) < 0 ? ks_errno()
						  : ks_write_all(fd, bytes->items, bytes->len);
}

int ks_jit_image_write(int fd, const struct ks_jitdump *dump, const struct ks_symtab *functions,
		       int dump_fd, struct ks_build_id *build_id)
{
	struct section sections[SECTION_COUNT] = {
		[NO_SECTION] = { .name = "" },
		[NOTE] = { ".note.gnu.build-id", SHT_NOTE, SHF_ALLOC, NOTE_AT, NOTE_BYTES },
		[TEXT] = { ".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, KS_JIT_IMAGE_TEXT_AT,
			   dump->whole_size },
		[SYMBOLS] = { ".symtab", .type = SHT_SYMTAB },
		[NAMES] = { ".strtab", .type = SHT_STRTAB },
		[SECTION_NAMES] = { ".shstrtab", .type = SHT_STRTAB },
	};
	uint64_t tables_at = KS_ALIGN_UP(KS_JIT_IMAGE_TEXT_AT + dump->whole_size, 8);
	KS_SCOPED(ks_buf) head = { .swap = dump->swap };
	KS_SCOPED(ks_buf) tables = { .swap = dump->swap };

	KS_TRY(copy_text(fd, dump_fd, dump->whole_size, build_id));
	put_tables(&tables, tables_at, functions, sections);
	put_head(&head, dump, sections, build_id);
	KS_TRY(write_at(fd, tables_at, &tables));
	return write_at(fd, 0, &head);
}
