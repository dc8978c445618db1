#include <link.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <zlib.h>

#include "base/decompress.h"
#include "base/file.h"
#include "symbols/elf_file.h"

#define MAX_UNPACKED_BYTES ((size_t)1 << 30)
#define MAX_LOADS 256
/* A symbol can refer to further sections only through SHN_XINDEX, which we do not follow. */
#define MAX_SECTIONS SHN_LORESERVE

static struct ks_elf *new_elf(const char *name)
{
	struct ks_elf *elf = KS_NEW(struct ks_elf);

	elf_version(EV_CURRENT);
	elf->name = ks_strdup(name);
	elf->fd = -1;
	return elf;
}

void ks_elf_free(struct ks_elf *elf)
{
	if (!elf)
		return;
	elf_end(elf->handle);
	ks_auto_close(&elf->fd);
	ks_buf_fini(&elf->bytes);
	free(elf->sections.items);
	free(elf->loads.items);
	free(elf->name);
	free(elf);
}

static void list_sections(struct ks_elf *elf)
{
	size_t count, names;

	if (elf_getshdrnum(elf->handle, &count) || elf_getshdrstrndx(elf->handle, &names))
		return;
	for (size_t i = 0; i < count && i < MAX_SECTIONS; i++) {
		struct ks_elf_section section = { .handle = elf_getscn(elf->handle, i) };

		if (!gelf_getshdr(section.handle, &section.header))
			return;
		section.name = elf_strptr(elf->handle, names, section.header.sh_name) ?: "";
		KS_VEC_PUSH(&elf->sections, section);
	}
}

/*
 * objcopy empties a debug file's segments and packs them together. This restores the linker's
 * layout: each segment at the first offset that equals its address modulo the alignment.
 */
static void restore_offsets(struct ks_elf *elf)
{
	uint64_t end = 0;

	KS_VEC_FOR_EACH(load, &elf->loads) {
		load->p_offset = end + ((load->p_vaddr - end) & (KS_MAX(load->p_align, 1) - 1));
		end = load->p_offset + load->p_memsz;
	}
}

static void list_loads(struct ks_elf *elf)
{
	bool is_hollow = false;
	GElf_Phdr segment;

	for (int i = 0; elf->loads.len < MAX_LOADS && gelf_getphdr(elf->handle, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		is_hollow |= segment.p_flags & PF_X && !segment.p_filesz;
		KS_VEC_PUSH(&elf->loads, segment);
	}
	if (is_hollow)
		restore_offsets(elf);
}

static int finish_opening(struct ks_elf *elf, struct ks_error *err)
{
	if (elf_kind(elf->handle) != ELF_K_ELF || !gelf_getehdr(elf->handle, &elf->header))
		return ks_fail(err, -EBADMSG, "%s is not an ELF file", elf->name);
	list_sections(elf);
	list_loads(elf);
	return 0;
}

static int open_bytes(struct ks_elf *elf, struct ks_error *err)
{
	struct ks_error why;

	if (ks_decompress_in_place(&elf->bytes, MAX_UNPACKED_BYTES, &why))
		return ks_fail(err, why.code, "%s: %s", elf->name, why.msg);
	if (ks_is_elf((struct ks_span){ elf->bytes.items, elf->bytes.len }))
		elf->handle = elf_memory((char *)elf->bytes.items, elf->bytes.len);
	return finish_opening(elf, err);
}

static int open_fd(struct ks_elf *elf, struct ks_error *err)
{
	uint8_t magic[8];
	struct ks_span start = { magic, 0 };
	struct stat st;

	/* Files in /proc have no size and are skipped, since reading some of them consumes them. */
	if (!fstat(elf->fd, &st) && st.st_size &&
	    ks_pread_all(elf->fd, magic, sizeof(magic), 0) == sizeof(magic))
		start.len = sizeof(magic);
	if (ks_compression_name(start)) {
		int ret = ks_read_fd(elf->fd, MAX_UNPACKED_BYTES, &elf->bytes);

		if (ret)
			return ks_fail(err, ret, "cannot read %s: %s", elf->name, strerror(-ret));
		return open_bytes(elf, err);
	}
	/* The file is not mapped, because truncating it would then raise SIGBUS. */
	if (ks_is_elf(start))
		elf->handle = elf_begin(elf->fd, ELF_C_READ, NULL);
	return finish_opening(elf, err);
}

int ks_elf_open_in(struct ks_root root, const char *path, struct ks_elf **out, struct ks_error *err)
{
	KS_AUTO_FREE char *name = ks_format("%s%s", root.folder, path);
	KS_AUTO(ks_elf) elf = new_elf(name);

	elf->fd = ks_root_open(root, path, err);
	KS_TRY(elf->fd);
	KS_TRY(open_fd(elf, err));
	*out = KS_TAKE(elf);
	return 0;
}

int ks_elf_open(const char *path, struct ks_elf **out, struct ks_error *err)
{
	return ks_elf_open_in((struct ks_root){ .folder = "" }, path, out, err);
}

struct ks_elf *ks_elf_of_plain_file(int fd)
{
	uint8_t magic[SELFMAG];

	if (fd < 0)
		return NULL;

	KS_AUTO(ks_elf) elf = new_elf("");

	elf->fd = fd;
	if (ks_pread_all(fd, magic, sizeof(magic), 0) != sizeof(magic) ||
	    !ks_is_elf((struct ks_span){ magic, sizeof(magic) }))
		return NULL;
	elf->handle = elf_begin(fd, ELF_C_READ, NULL);
	return finish_opening(elf, NULL) ? NULL : KS_TAKE(elf);
}

int ks_elf_open_memory(struct ks_buf *bytes, const char *name, struct ks_elf **out,
		       struct ks_error *err)
{
	KS_AUTO(ks_elf) elf = new_elf(name);

	elf->bytes = *bytes;
	*bytes = (struct ks_buf){ 0 };
	KS_TRY(open_bytes(elf, err));
	*out = KS_TAKE(elf);
	return 0;
}

static struct ks_elf *open_copy(const void *data, size_t size, const char *name)
{
	struct ks_buf bytes = { 0 };
	struct ks_elf *elf;

	ks_buf_put(&bytes, data, size);
	return ks_elf_open_memory(&bytes, name, &elf, NULL) ? NULL : elf;
}

struct ks_elf *ks_elf_open_own_vdso(void)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number */
	const ElfW(Ehdr) *image = (const void *)getauxval(AT_SYSINFO_EHDR);

	/* The section headers come last, so their end is the vdso's size. */
	if (!image)
		return NULL;
	return open_copy(image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize,
			 "the running kernel's vdso");
}

struct ks_elf *ks_elf_open_mini_debug(const struct ks_elf *elf)
{
	struct ks_cursor packed = ks_elf_content(elf, ks_elf_section_named(elf, ".gnu_debugdata"));

	return packed.len ? open_copy(packed.data, packed.len, elf->name) : NULL;
}

bool ks_is_elf(struct ks_span start)
{
	return start.len >= SELFMAG && !memcmp(start.data, ELFMAG, SELFMAG);
}

const char *ks_elf_name(const struct ks_elf *elf)
{
	return elf->name;
}

const struct ks_elf_section *ks_elf_section_named(const struct ks_elf *elf, const char *name)
{
	KS_VEC_FOR_EACH(section, &elf->sections)
		if (!strcmp(section->name, name))
			return section;
	return NULL;
}

const struct ks_elf_section *ks_elf_section_of_type(const struct ks_elf *elf, uint32_t type)
{
	KS_VEC_FOR_EACH(section, &elf->sections)
		if (section->header.sh_type == type)
			return section;
	return NULL;
}

const struct ks_elf_section *ks_elf_section_at(const struct ks_elf *elf, size_t index)
{
	return index && index < elf->sections.len ? &elf->sections.items[index] : NULL;
}

struct ks_cursor ks_elf_content(const struct ks_elf *elf, const struct ks_elf_section *section)
{
	const Elf_Data *data = section ? elf_rawdata(section->handle, NULL) : NULL;
	bool big_endian = elf->header.e_ident[EI_DATA] == ELFDATA2MSB;

	return ks_cursor_over(data ? data->d_buf : NULL, data ? data->d_size : 0,
			      big_endian != KS_HOST_IS_BIG_ENDIAN);
}

struct ks_span ks_elf_section_bytes(const struct ks_elf *elf, const char *name)
{
	struct ks_cursor content = ks_elf_content(elf, ks_elf_section_named(elf, name));

	return (struct ks_span){ content.data, content.len };
}

struct ks_build_id ks_elf_build_id(const struct ks_elf *elf)
{
	/* The id normally has its own section, but the kernel and its vdso merge their notes. */
	static const char *const names[] = { ".note.gnu.build-id", ".notes", ".note" };
	struct ks_build_id id = { 0 };

	for (size_t i = 0; !id.len && i < KS_ARRAY_LEN(names); i++) {
		struct ks_cursor notes = ks_elf_content(elf, ks_elf_section_named(elf, names[i]));

		id = ks_build_id_from_notes((struct ks_span){ notes.data, notes.len });
	}
	return id;
}

struct ks_build_id ks_file_build_id(struct ks_root root, const char *path)
{
	KS_AUTO(ks_elf) elf = NULL;

	return ks_elf_open_in(root, path, &elf, NULL) ? (struct ks_build_id){ 0 }
						      : ks_elf_build_id(elf);
}

bool ks_elf_has_symtab(const struct ks_elf *elf)
{
	return ks_elf_section_of_type(elf, SHT_SYMTAB);
}

bool ks_elf_to_offset(const struct ks_elf *elf, uint64_t *address)
{
	KS_VEC_FOR_EACH(load, &elf->loads) {
		if (*address - load->p_vaddr < load->p_memsz) {
			*address += load->p_offset - load->p_vaddr;
			return true;
		}
	}
	return false;
}

const char *ks_elf_debug_link(const struct ks_elf *elf, uint32_t *crc)
{
	struct ks_cursor cur = ks_elf_content(elf, ks_elf_section_named(elf, ".gnu_debuglink"));
	const char *name = ks_cursor_string(&cur);

	ks_cursor_bytes(&cur, KS_ALIGN_UP(cur.pos, 4) - cur.pos);
	*crc = ks_cursor_u32(&cur);
	return cur.failed || !*name || strchr(name, '/') ? NULL : name;
}

uint32_t ks_elf_crc(const struct ks_elf *elf)
{
	uint8_t piece[1 << 16];
	uLong crc = 0;
	ssize_t got;

	if (elf->bytes.len)
		return (uint32_t)crc32_z(crc, elf->bytes.items, elf->bytes.len);
	for (uint64_t at = 0; (got = ks_pread_all(elf->fd, piece, sizeof(piece), at)) > 0;
	     at += (uint64_t)got)
		crc = crc32_z(crc, piece, (size_t)got);
	return (uint32_t)crc;
}

uint64_t ks_elf_size(const struct ks_elf *elf)
{
	struct stat status;

	return elf->bytes.len || fstat(elf->fd, &status) ? elf->bytes.len
							 : (uint64_t)status.st_size;
}

bool ks_elf_read(const struct ks_elf *elf, uint64_t offset, void *to, size_t size)
{
	if (!elf->bytes.len)
		return ks_pread_all(elf->fd, to, size, offset) == (ssize_t)size;
	if (offset > elf->bytes.len || size > elf->bytes.len - offset)
		return false;
	memcpy(to, elf->bytes.items + offset, size);
	return true;
}
