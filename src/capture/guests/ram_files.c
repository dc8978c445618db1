#include "capture/guests/ram_files.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/file.h"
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

/* map_files has deleted files too, but needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE. */
static int open_mapped(int32_t pid, const struct ks_vmm_mapping *line)
{
	KS_AUTO_FREE char *link =
		ks_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, line->start, line->end);
	KS_AUTO_FREE char *in_its_root = ks_format("/proc/%d/root%s", pid, line->path);
	const char *const paths[] = { link, in_its_root, line->path };

	for (size_t i = 0; i < KS_ARRAY_LEN(paths); i++) {
		int fd = ks_open_regular(paths[i], NULL);
		struct stat status;

		/* On btrfs and overlayfs, stat gives another device than the mapping does. */
		if (fd >= 0 && !fstat(fd, &status) && status.st_ino == line->inode &&
		    (paths[i] == link || status.st_dev == line->device))
			return fd;
		ks_auto_close(&fd);
	}
	return -1;
}

/*
 * A hole in a file of huge pages may be one that a migration has yet to fill. A FUSE daemon may
 * hang, or fetch the snapshot from afar. A guest_memfd cannot be read at all.
 */
static bool suits_reading(int fd, const struct statfs *system)
{
	char nothing;

	return (uint32_t)system->f_type != HUGETLBFS_MAGIC && system->f_type != FUSE_SUPER_MAGIC &&
	       !pread(fd, &nothing, 0, 0);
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
	int fd = open_mapped(pid, line);
	struct statfs system;
	struct stat status;

	*file = (struct ks_ram_file){ line->device, line->inode, .fd = -1 };
	if (fd < 0 || fstatfs(fd, &system) || fstat(fd, &status) || !suits_reading(fd, &system)) {
		ks_auto_close(&fd);
		return file;
	}
	file->fd = fd;
	file->size = KS_ALIGN_UP((uint64_t)status.st_size, page_bytes());
	file->can_be_swapped = system.f_type == TMPFS_MAGIC;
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
