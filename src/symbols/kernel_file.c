#include "symbols/kernel_file.h"

#include <fcntl.h>
#include <poll.h>

#include "base/decompress.h"
#include "base/file.h"
#include "symbols/elf.h"
#include "symbols/kernel_image.h"

#define MAX_FILE_BYTES ((size_t)1 << 30)
#define MAX_SMALL_FILE_BYTES ((size_t)16 << 20)
/* Text has no NUL in its first bytes, and a boot image has many. */
#define SNIFF_BYTES 512
#define WRITER_WAIT_MS 1000

void ks_kernel_file_fini(struct ks_kernel_file *file)
{
	ks_kallsyms_free(file->symbols);
	free(file->modules);
	free(file->path);
	*file = (struct ks_kernel_file){ 0 };
}

/* PowerShell saves what `ssh guest cat /proc/kallsyms` prints as UTF-16. */
static void narrow_utf16(struct ks_buf *text)
{
	uint16_t mark = text->len >= 2 ? ks_load_u16(text->items, false) : 0;

	if (mark != 0xfeff && mark != 0xfffe)
		return;
	text->len = text->len / 2 - 1;
	for (size_t i = 0; i < text->len; i++) {
		uint16_t unit = ks_load_u16(text->items + 2 * i + 2, mark == 0xfffe);

		text->items[i] = unit < 0x80 ? (uint8_t)unit : '?';
	}
}

/* Undoes UTF-16, a byte-order mark and CR line ends. Returns false if the content is binary. */
static bool normalise_text(struct ks_buf *text)
{
	narrow_utf16(text);
	if (memchr(ks_buf_text(text), '\0', KS_MIN(text->len, SNIFF_BYTES)))
		return false;
	if (text->len >= 3 && !memcmp(text->items, "\xef\xbb\xbf", 3))
		memset(text->items, '\n', 3);
	if (!memchr(text->items + KS_MIN(text->len, 3), '\n', text->len - KS_MIN(text->len, 3)))
		for (size_t i = 0; i < text->len; i++)
			text->items[i] = text->items[i] == '\r' ? '\n' : text->items[i];
	return true;
}

/* /proc/modules has the word "Live" where kallsyms has a one-letter type. */
static bool lists_modules(struct ks_buf *text)
{
	return memmem(text->items, KS_MIN(text->len, 4096), "Live", 4) &&
	       (strstr(ks_buf_text(text), " Live ") || strstr(ks_buf_text(text), "\tLive\t"));
}

static int parse_binary(struct ks_kernel_file *file, struct ks_buf *content)
{
	struct ks_span image = { content->items, content->len };
	KS_AUTO(ks_elf) elf = NULL;

	if (ks_is_elf(image)) {
		/* @elf takes over the bytes without moving them, so @image stays valid. */
		KS_TRY(ks_elf_open_memory(content, "it", &elf, &file->err));
		if (ks_elf_has_symtab(elf))
			return ks_elf_read_kernel(elf, &file->symbols, &file->err);
	}
	KS_TRY(ks_kernel_image_decode(image, &file->symbols, &file->err));
	file->symbols->as_linked = true;
	return 0;
}

static int parse(struct ks_kernel_file *file, struct ks_buf *content)
{
	KS_TRY(ks_decompress_in_place(content, MAX_FILE_BYTES, &file->err));
	if (!normalise_text(content))
		return parse_binary(file, content);
	if (!content->len)
		return ks_fail(&file->err, -ENODATA,
			       "it is empty; copy files of /proc with cat, since scp copies them "
			       "as empty files");
	if (!lists_modules(content))
		return ks_kallsyms_parse(content, &file->symbols, &file->err);

	KS_AUTO_FREE char *list = ks_strdup(ks_buf_text(content));
	char *rest = ks_buf_text(content);

	if (!ks_modules_next(&rest, &(struct ks_module){ 0 }))
		return ks_fail(&file->err, -EACCES,
			       "it has no address for any module; read /proc/modules as root");
	file->modules = KS_TAKE(list);
	return ks_fail(&file->err, -EBADMSG,
		       "it lists modules, and no symbols; give a copy of /proc/kallsyms too");
}

void ks_kernel_file_parse(struct ks_kernel_file *file, struct ks_buf *content)
{
	if (parse(file, content))
		file->symbols = NULL;
	ks_buf_fini(content);
}

static void read_content(struct ks_kernel_file *file, int fd)
{
	KS_SCOPED(ks_buf) content = { 0 };
	int ret = ks_read_fd(fd, MAX_FILE_BYTES, &content);

	if (ret)
		ks_error_set(&file->err, ret, KS_NO_OFFSET, "cannot read it: %s", strerror(-ret));
	else
		ks_kernel_file_parse(file, &content);
	if (!file->symbols)
		ks_error_prefix(&file->err, "%s", file->path);
}

/* A vmlinux is mostly debug information, so an uncompressed one is not read whole. */
static bool read_vmlinux(struct ks_kernel_file *file, int fd)
{
	KS_AUTO(ks_elf) elf = NULL;
	uint8_t magic[4];

	if (ks_pread_all(fd, magic, sizeof(magic), 0) != sizeof(magic) ||
	    !ks_is_elf((struct ks_span){ magic, sizeof(magic) }) ||
	    ks_elf_open(file->path, &elf, NULL) || !ks_elf_has_symtab(elf))
		return false;
	if (ks_elf_read_kernel(elf, &file->symbols, &file->err))
		ks_error_prefix(&file->err, "%s", file->path);
	return true;
}

/* open() would block for ever on a FIFO with no writer. After a short wait it reads as empty. */
static int open_file_or_pipe(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

	if (fd >= 0) {
		poll(&(struct pollfd){ fd, .events = POLLIN }, 1, WRITER_WAIT_MS);
		fcntl(fd, F_SETFL, 0);
	}
	return fd;
}

void ks_kernel_file_read(struct ks_kernel_file *file, const char *path)
{
	file->path = ks_strdup(path);

	KS_AUTO_CLOSE int fd = open_file_or_pipe(path);

	if (fd < 0)
		ks_error_set(&file->err, ks_errno(), KS_NO_OFFSET, "cannot open %s: %m", path);
	else if (!read_vmlinux(file, fd))
		read_content(file, fd);
}

void ks_kernel_file_read_in(struct ks_kernel_file *file, struct ks_root root, const char *path)
{
	KS_AUTO_CLOSE int fd = ks_root_open(root, path, &file->err);

	file->path = ks_format("%s%s", root.folder, path);
	if (fd >= 0)
		read_content(file, fd);
}

void ks_kernel_file_read_root(struct ks_kernel_file *file, struct ks_root root)
{
	KS_SCOPED(ks_buf) modules = { 0 };

	ks_kernel_file_read_in(file, root, "/proc/kallsyms");
	if (file->symbols && root.confined)
		ks_kallsyms_share(file->symbols);
	if (file->symbols && !file->symbols->build_id.len)
		file->symbols->build_id = ks_kernel_build_id(root);
	if (!file->modules &&
	    !ks_root_read(root, "/proc/modules", MAX_SMALL_FILE_BYTES, &modules, NULL) &&
	    normalise_text(&modules))
		file->modules = ks_strdup(ks_buf_text(&modules));
}

static struct ks_build_id build_id_in(struct ks_root root, const char *path)
{
	KS_SCOPED(ks_buf) notes = { 0 };

	if (ks_root_read(root, path, MAX_SMALL_FILE_BYTES, &notes, NULL))
		notes.len = 0;
	return ks_build_id_from_notes((struct ks_span){ notes.items, notes.len });
}

struct ks_build_id ks_kernel_build_id(struct ks_root root)
{
	return build_id_in(root, "/sys/kernel/notes");
}

struct ks_build_id ks_module_build_id(struct ks_root root, const char *name)
{
	name += *name == '[';
	KS_AUTO_FREE char *path = ks_format("/sys/module/%.*s/notes/.note.gnu.build-id",
					    (int)strcspn(name, "]/"), name);

	return build_id_in(root, path);
}
