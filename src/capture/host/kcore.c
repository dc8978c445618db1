#include "capture/host/kcore.h"

#include <link.h>

#include "base/file.h"
#include "symbols/kallsyms.h"

#define MAX_TEXT_BYTES ((size_t)256 << 20)
#define COPY_BYTES ((size_t)1 << 20)
/* kallsyms gives no sizes, so this much is kept after a module's last function begins. */
#define FUNCTION_BYTES ((uint64_t)64 << 10)
/* Nearby modules share a segment, which so takes in the thunks and stubs that have no symbol. */
#define MAX_GAP_BYTES ((uint64_t)2 << 20)

struct segments {
	ElfW(Phdr) * items;
	size_t len, cap;
};

struct kcore {
	int fd;
	ElfW(Ehdr) header;
	struct segments all;
	struct segments code; /* with the offsets that they have in the original */
};

static void kcore_fini(struct kcore *kcore)
{
	ks_auto_close(&kcore->fd);
	free(kcore->all.items);
	free(kcore->code.items);
}

static int cannot_write(const char *name, int code, struct ks_error *err)
{
	return ks_fail(err, code,
		       "cannot write the copy of %s: %s; make room, or leave out --kcore", name,
		       strerror(-code));
}

static int create(int to_fd, const char *name, struct ks_error *err)
{
	int fd = openat(to_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0400);

	return fd < 0 ? cannot_write(name, ks_errno(), err) : fd;
}

static int put(int fd, const char *name, const void *data, size_t size, struct ks_error *err)
{
	int ret = ks_write_all(fd, data, size);

	return ret ? cannot_write(name, ret, err) : 0;
}

static int save(int to_fd, const char *name, const struct ks_buf *text, struct ks_error *err)
{
	KS_AUTO_CLOSE int fd = create(to_fd, name, err);

	KS_TRY(fd);
	return put(fd, name, text->items, text->len, err);
}

static bool read_exactly(const struct kcore *kcore, void *data, size_t size, uint64_t offset)
{
	return ks_pread_all(kcore->fd, data, size, offset) == (ssize_t)size;
}

static int open_kcore(struct kcore *kcore, const char *proc, struct ks_error *err)
{
	KS_AUTO_FREE char *path = ks_format("%s/kcore", proc);
	ElfW(Ehdr) *header = &kcore->header;

	kcore->fd = open(path, O_RDONLY | O_CLOEXEC);
	if (kcore->fd < 0)
		return ks_fail(err, -EPERM,
			       "cannot read %s: %m; --kcore needs root, and a kernel that has "
			       "CONFIG_PROC_KCORE and is not locked down",
			       path);
	if (!read_exactly(kcore, header, sizeof(*header), 0) ||
	    header->e_phentsize != sizeof(ElfW(Phdr)))
		return ks_fail(err, -EBADMSG,
			       "%s is not the kernel's, as in most containers; record on the host",
			       path);
	for (size_t i = 0; i < header->e_phnum; i++)
		if (!read_exactly(kcore, KS_VEC_ADD(&kcore->all), sizeof(ElfW(Phdr)),
				  header->e_phoff + i * sizeof(ElfW(Phdr))))
			return ks_fail(err, -EBADMSG, "%s is cut short; leave out --kcore", path);
	return 0;
}

static const ElfW(Phdr) * segment_at(const struct segments *segments, uint64_t address)
{
	KS_VEC_FOR_EACH(segment, segments)
		if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
			return segment;
	return NULL;
}

/* Adds whole pages. With @may_join, @start is not below that of any earlier call that had it. */
static void add_code(struct kcore *kcore, uint64_t start, uint64_t len, bool may_join)
{
	const ElfW(Phdr) *whole = segment_at(&kcore->all, start);
	uint64_t page = (uint64_t)getpagesize();

	if (!whole)
		return;

	uint64_t from = (start - whole->p_vaddr) / page * page;
	uint64_t to = KS_MIN(KS_ALIGN_UP(start - whole->p_vaddr + len, page), whole->p_filesz);
	ElfW(Phdr) *last = may_join ? &kcore->code.items[kcore->code.len - 1] : NULL;

	if (last && last->p_vaddr >= whole->p_vaddr &&
	    start - last->p_vaddr <= last->p_filesz + MAX_GAP_BYTES) {
		last->p_filesz = last->p_memsz = whole->p_vaddr + to - last->p_vaddr;
		return;
	}
	KS_VEC_PUSH(&kcore->code, (ElfW(Phdr)){ .p_type = PT_LOAD,
						.p_flags = PF_R | PF_W | PF_X,
						.p_offset = whole->p_offset + from,
						.p_vaddr = whole->p_vaddr + from,
						.p_filesz = to - from,
						.p_memsz = to - from,
						.p_align = page });
}

static int choose_code(struct kcore *kcore, const struct ks_kallsyms *symbols, struct ks_error *err)
{
	uint64_t text = ks_kallsyms_text(symbols);

	if (text && symbols->etext > text)
		add_code(kcore, symbols->stext ?: text, symbols->etext - (symbols->stext ?: text),
			 false);
	if (!kcore->code.len)
		return ks_fail(err, -ENODATA,
			       "kcore lacks the code that kallsyms lists; leave out --kcore");
	KS_VEC_FOR_EACH(symbol, &symbols->table.symbols)
		if (symbol->module)
			add_code(kcore, symbol->start, FUNCTION_BYTES, kcore->code.len > 1);
	return 0;
}

static int write_headers(const struct kcore *kcore, int fd, struct ks_error *err)
{
	KS_SCOPED(ks_buf) out = { 0 };
	ElfW(Ehdr) header = kcore->header;
	size_t page = (size_t)getpagesize();
	uint64_t offset = KS_ALIGN_UP(sizeof(header) + kcore->code.len * sizeof(ElfW(Phdr)), page);

	header.e_phoff = sizeof(header);
	header.e_phnum = (uint16_t)kcore->code.len;
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	ks_buf_put(&out, &header, sizeof(header));
	KS_VEC_FOR_EACH(original, &kcore->code) {
		ElfW(Phdr) copy = *original;

		copy.p_offset = offset;
		offset += copy.p_filesz;
		ks_buf_put(&out, &copy, sizeof(copy));
	}
	ks_buf_pad(&out, 0, page);
	return put(fd, "kcore", out.items, out.len, err);
}

static int write_code(const struct kcore *kcore, int to_fd, struct ks_error *err)
{
	KS_AUTO_CLOSE int fd = create(to_fd, "kcore", err);
	KS_AUTO_FREE uint8_t *bytes = ks_calloc(COPY_BYTES, 1);

	KS_TRY(fd);
	KS_TRY(write_headers(kcore, fd, err));
	KS_VEC_FOR_EACH(segment, &kcore->code) {
		for (uint64_t done = 0; done < segment->p_filesz; done += COPY_BYTES) {
			size_t size = KS_MIN(segment->p_filesz - done, COPY_BYTES);

			if (!read_exactly(kcore, bytes, size, segment->p_offset + done))
				return ks_fail(err, -EIO,
					       "the kernel's code cannot be read from kcore; leave "
					       "out --kcore");
			KS_TRY(put(fd, "kcore", bytes, size, err));
		}
	}
	return 0;
}

int ks_kcore_copy(const char *proc, int to_fd, struct ks_error *err)
{
	KS_AUTO_FREE char *kallsyms_path = ks_format("%s/kallsyms", proc);
	KS_AUTO_FREE char *modules_path = ks_format("%s/modules", proc);
	KS_SCOPED(kcore) kcore = { .fd = -1 };
	KS_SCOPED(ks_buf) kallsyms = { 0 };
	KS_SCOPED(ks_buf) modules = { 0 };
	KS_AUTO(ks_kallsyms) symbols = NULL;

	KS_TRY(open_kcore(&kcore, proc, err));
	/* A kernel without modules lacks their list, but perf wants the file. */
	if (!access(modules_path, F_OK))
		KS_TRY(ks_read_file(modules_path, MAX_TEXT_BYTES, &modules, err));
	KS_TRY(save(to_fd, "modules", &modules, err));
	KS_TRY(ks_read_file(kallsyms_path, MAX_TEXT_BYTES, &kallsyms, err));
	KS_TRY(save(to_fd, "kallsyms", &kallsyms, err));
	if (ks_kallsyms_parse(&kallsyms, &symbols, err))
		return ks_error_prefix(err, "%s", kallsyms_path);
	KS_TRY(choose_code(&kcore, symbols, err));
	return write_code(&kcore, to_fd, err);
}
