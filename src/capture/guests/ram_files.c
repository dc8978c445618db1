#include "capture/guests/ram_files.h"

#include <inttypes.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/guests/vmm_maps.h"
#include "guest/memory/ram.h"

/* Firecracker's balloon maps fresh memory over parts of a snapshot, and KVM's slots do not change.
 */
#define PRIVATE_MAPPING_AGE_NS KS_NS_PER_S

struct ks_ram_file {
	dev_t device;
	ino_t inode;
	int fd; /* -1 if it cannot be read */
	uint64_t size;
	bool can_be_swapped; /* it is on tmpfs */
	/* Our own mapping of it, with one page more. It is only there to ask mincore(). */
	uint8_t *window;
	bool is_mapped; /* by the VMM, when its mappings were last listed */
};

struct ks_file_mapping {
	struct ks_vmm_mapping line; /* owns its path */
	struct ks_ram_file *file;   /* NULL until it is needed */
};

static size_t page_bytes(void)
{
	return (size_t)getpagesize();
}

static void free_file(struct ks_ram_file *file)
{
	if (file->window)
		munmap(file->window, file->size + page_bytes());
	ks_auto_close(&file->fd);
	free(file);
}

static void drop_mappings(struct ks_ram_files *files)
{
	KS_VEC_FOR_EACH(mapping, &files->mappings)
		free((char *)mapping->line.path);
	files->mappings.len = 0;
}

void ks_ram_files_fini(struct ks_ram_files *files)
{
	drop_mappings(files);
	KS_VEC_FOR_EACH(file, &files->files)
		free_file(*file);
	free(files->mappings.items);
	free(files->files.items);
}

/* ---- Opening ---- */

enum file_system { OTHER_SYSTEM, ON_DISK, ON_BTRFS, IN_MEMORY };

/*
 * A FUSE daemon or a file server may hang, and all recording with it. A hole in a file of huge
 * pages may be one that a migration has yet to fill. So only these are read.
 */
static const struct {
	const char *name;
	enum file_system kind;
} file_systems[] = {
	{ "tmpfs", IN_MEMORY },	 { "rootfs", IN_MEMORY }, { "devtmpfs", IN_MEMORY },
	{ "ramfs", IN_MEMORY },	 { "btrfs", ON_BTRFS },	  { "ext2", ON_DISK },
	{ "ext3", ON_DISK },	 { "ext4", ON_DISK },	  { "xfs", ON_DISK },
	{ "zfs", ON_DISK },	 { "f2fs", ON_DISK },	  { "erofs", ON_DISK },
	{ "squashfs", ON_DISK },
};

/* Every memfd and all shared anonymous memory lie on one tmpfs, which is mounted nowhere. */
static bool is_of_memfds(dev_t device)
{
	KS_AUTO_CLOSE int fd = memfd_create("probe", MFD_CLOEXEC);
	struct stat status;

	return fd >= 0 && !fstat(fd, &status) && status.st_dev == device;
}

/* "36 35 98:0 /root /mount/point rw,noatime master:1 - ext3 /dev/root rw" */
static enum file_system kind_in_mounts(int32_t pid, dev_t device)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/mountinfo", pid);
	KS_AUTO_FREE char *wanted = ks_format("%u:%u", major(device), minor(device));

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		char *after = strstr(line, " - ");

		strsep(&line, " ");
		strsep(&line, " ");
		if (!after || ks_text_compare(strsep(&line, " "), wanted))
			continue;
		after += strlen(" - ");

		const char *name = strsep(&after, " ");

		for (size_t i = 0; i < KS_ARRAY_LEN(file_systems); i++)
			if (!strcmp(name, file_systems[i].name))
				return file_systems[i].kind;
	}
	return OTHER_SYSTEM;
}

/* This touches no file. A jailed VMM may have mapped its file before it lost sight of the mount. */
static enum file_system kind_of(int32_t pid, dev_t device)
{
	return is_of_memfds(device) ? IN_MEMORY
				    : kind_in_mounts(pid, device) ?: kind_in_mounts(getpid(), device);
}

/* The path of a mapped file is in the dentry cache, so no file system has to be asked. */
static int find_under(const char *root, const char *path)
{
	KS_AUTO_CLOSE int folder = open(root, O_PATH | O_CLOEXEC);
	struct open_how how = { O_PATH | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | RESOLVE_CACHED };

	return folder < 0 ? -1 : (int)syscall(SYS_openat2, folder, path, &how, sizeof(how));
}

/* Opens what the O_PATH descriptor @found leads to, if that is the mapped file. Closes @found. */
static int open_if_mapped(int found, const struct ks_vmm_mapping *line, bool any_device)
{
	KS_AUTO_CLOSE int owned = found;
	struct statx status;

	if (owned < 0 ||
	    statx(owned, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) ||
	    !S_ISREG(status.stx_mode) || status.stx_ino != line->inode ||
	    (!any_device && makedev(status.stx_dev_major, status.stx_dev_minor) != line->device))
		return -1;

	KS_AUTO_FREE char *again = ks_format("/proc/self/fd/%d", owned);

	return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/*
 * The VMM may put anything in the file's place, so nothing is opened before it is checked.
 * map_files has deleted files too, but needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE. On btrfs a
 * file has its subvolume's device, and a mapping that of the whole file system.
 */
static int open_mapped(int32_t pid, const struct ks_vmm_mapping *line, enum file_system kind)
{
	KS_AUTO_FREE char *link =
		ks_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, line->start, line->end);
	KS_AUTO_FREE char *root = ks_format("/proc/%d/root", pid);
	int fd = open_if_mapped(open(link, O_PATH | O_CLOEXEC), line, kind == ON_BTRFS);

	if (fd < 0)
		fd = open_if_mapped(find_under(root, line->path), line, false);
	return fd < 0 ? open_if_mapped(find_under("/", line->path), line, false) : fd;
}

/* To one who may not write a file, mincore() claims every page, even that past its end. */
static uint8_t *map_window(int fd, uint64_t size)
{
	uint8_t *window = mmap(NULL, size + page_bytes(), PROT_NONE, MAP_SHARED, fd, 0), past_end;

	if (window == MAP_FAILED)
		return NULL;
	if (!mincore(window + size, 1, &past_end) && !(past_end & 1))
		return window;
	munmap(window, size + page_bytes());
	return NULL;
}

static struct ks_ram_file *open_file(int32_t pid, const struct ks_vmm_mapping *line)
{
	struct ks_ram_file *file = KS_NEW(struct ks_ram_file);
	enum file_system kind = kind_of(pid, line->device);
	int fd = kind ? open_mapped(pid, line, kind) : -1;
	struct stat status;

	*file = (struct ks_ram_file){ line->device, line->inode, .fd = -1 };
	if (fd < 0 || fstat(fd, &status)) {
		ks_auto_close(&fd);
		return file;
	}
	file->fd = fd;
	file->size = KS_ALIGN_UP((uint64_t)status.st_size, page_bytes());
	file->can_be_swapped = kind == IN_MEMORY;
	if (file->can_be_swapped)
		file->window = map_window(fd, file->size);
	/* A search reads a few bytes of each stride, and read-ahead would fetch all between. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	return file;
}

static struct ks_ram_file *known_file(const struct ks_ram_files *files,
				      const struct ks_vmm_mapping *line)
{
	KS_VEC_FOR_EACH(file, &files->files)
		if ((*file)->device == line->device && (*file)->inode == line->inode)
			return *file;
	return NULL;
}

/* ---- Finding ---- */

/* A file that stayed open would keep the memory of an unplugged DIMM from being freed. */
static void close_unmapped_files(struct ks_ram_files *files)
{
	size_t kept = 0;

	KS_VEC_FOR_EACH(file, &files->files) {
		if ((*file)->is_mapped)
			files->files.items[kept++] = *file;
		else
			free_file(*file);
	}
	files->files.len = kept;
}

void ks_ram_files_list(struct ks_ram_files *files)
{
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/maps", files->pid);
	struct ks_vmm_mapping line;

	drop_mappings(files);
	KS_VEC_FOR_EACH(file, &files->files)
		(*file)->is_mapped = false;
	for (char *rest = text; ks_vmm_mapping_next(&rest, &line);) {
		if (!line.inode || *line.path != '/' || ks_vmm_mapping_is_device(files->pid, &line))
			continue;

		struct ks_ram_file *file = known_file(files, &line);

		if (file)
			file->is_mapped = true;
		line.path = ks_strdup(line.path);
		KS_VEC_PUSH(&files->mappings, (struct ks_file_mapping){ line, file });
	}
	close_unmapped_files(files);
	files->listed_ns = ks_clock_ns(CLOCK_MONOTONIC);
}

/* The mapping that holds @hva, or else the first above it. */
static struct ks_file_mapping *mapping_from(const struct ks_ram_files *files, uint64_t hva)
{
	size_t low = 0, high = files->mappings.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (files->mappings.items[middle].line.end <= hva)
			low = middle + 1;
		else
			high = middle;
	}
	return low < files->mappings.len ? &files->mappings.items[low] : NULL;
}

struct ks_ram_extent ks_ram_files_find(struct ks_ram_files *files, uint64_t hva)
{
	struct ks_file_mapping *mapping = mapping_from(files, hva);

	if (!files->listed_ns ||
	    (mapping && mapping->line.start <= hva && !mapping->line.is_shared &&
	     ks_clock_ns(CLOCK_MONOTONIC) - files->listed_ns > PRIVATE_MAPPING_AGE_NS)) {
		ks_ram_files_list(files);
		mapping = mapping_from(files, hva);
	}
	if (!mapping || mapping->line.start > hva)
		return (struct ks_ram_extent){ .end_hva =
						       mapping ? mapping->line.start : UINT64_MAX };

	const struct ks_vmm_mapping *line = &mapping->line;

	mapping->file = mapping->file ?: known_file(files, line);
	if (!mapping->file)
		KS_VEC_PUSH(&files->files, mapping->file = open_file(files->pid, line));
	return (struct ks_ram_extent){ line->end, mapping->file->fd < 0 ? NULL : mapping->file,
				       line->offset + hva - line->start, line->is_shared };
}

/* ---- Reading ---- */

void ks_ram_file_readable(const struct ks_ram_file *file, uint64_t offset, size_t count, bool *out)
{
	size_t within = KS_MIN(count, (file->size - KS_MIN(offset, file->size)) / page_bytes());
	uint8_t cached[KS_RAM_BATCH_PAGES];

	if (within && file->can_be_swapped &&
	    (!file->window || mincore(file->window + offset, within * page_bytes(), cached)))
		within = 0;
	for (size_t i = 0; i < count; i++)
		out[i] = i < within && (!file->can_be_swapped || cached[i] & 1);
}

bool ks_ram_file_read(const struct ks_ram_file *file, uint64_t offset, void *to, size_t size)
{
	return ks_pread_all(file->fd, to, size, offset) == (ssize_t)size;
}
