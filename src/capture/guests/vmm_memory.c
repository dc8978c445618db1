#include "capture/guests/vmm_memory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/text.h"

#define MIN_RAM_BYTES ((uint64_t)24 << 20)
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_OF_FILE (UINT64_C(1) << 61)
#define PAGE_IS_EXCLUSIVE (UINT64_C(1) << 56)

struct ks_vmm_memory {
	int32_t pid;
	int pagemap_fd; /* shows no page once the process is gone, so a reused pid is never read */
	int mem_fd;
	size_t page_bytes;
	uint64_t reads;
	uint64_t unshared_hva, unshared_bytes; /* the pages last asked about, if none is shared */
};

int ks_vmm_memory_open(int32_t pid, struct ks_vmm_memory **out, struct ks_error *err)
{
	KS_AUTO_FREE char *path = ks_format("/proc/%d/pagemap", pid);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 && (errno == ENOENT || errno == ESRCH))
		return ks_fail(err, -ESRCH, "it ended before its memory could be read");
	if (fd < 0)
		return ks_fail(err, ks_errno(),
			       "its VMM's memory cannot be read (%m); run as root, or with "
			       "CAP_SYS_PTRACE");

	KS_AUTO_FREE char *mem = ks_format("/proc/%d/mem", pid);

	/* It is refused where process_vm_readv() is, and then each copy fails either way. */
	*out = KS_NEW(struct ks_vmm_memory);
	**out = (struct ks_vmm_memory){ pid, fd, open(mem, O_RDONLY | O_CLOEXEC),
					.page_bytes = (size_t)getpagesize() };
	return 0;
}

void ks_vmm_memory_free(struct ks_vmm_memory *memory)
{
	if (!memory)
		return;
	close(memory->pagemap_fd);
	ks_auto_close(&memory->mem_fd);
	free(memory);
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	struct ks_vmm_memory *memory = context;
	uint64_t entries[KS_RAM_BATCH_PAGES];
	ssize_t size = ks_pread_all(memory->pagemap_fd, entries, count * sizeof(*entries),
				    hva / memory->page_bytes * sizeof(*entries));

	memory->reads++;
	memory->unshared_hva = hva;
	memory->unshared_bytes = count * memory->page_bytes;
	for (size_t i = 0; i < count; i++) {
		out[i] = (ssize_t)(i * sizeof(*entries)) < size && entries[i] & PAGE_IS_PRESENT;
		if (out[i] && !(entries[i] & (PAGE_IS_OF_FILE | PAGE_IS_EXCLUSIVE)))
			memory->unshared_bytes = 0;
	}
}

/*
 * process_vm_readv() is the faster way, but it pins. From Linux 5.19 that gives the VMM a copy of
 * its own of each page that it shares through KSM or a fork. /proc/PID/mem leaves them shared.
 */
static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	struct ks_vmm_memory *memory = context;
	struct iovec local = { to, size }, remote = { .iov_len = size };

	memory->reads++;
	if (hva < memory->unshared_hva ||
	    hva + size > memory->unshared_hva + memory->unshared_bytes)
		return ks_pread_all(memory->mem_fd, to, size, hva) == (ssize_t)size;
	memcpy(&remote.iov_base, &hva, sizeof(remote.iov_base));
	return process_vm_readv(memory->pid, &local, 1, &remote, 1, 0) == (ssize_t)size;
}

struct ks_ram_source ks_vmm_memory_source(struct ks_vmm_memory *memory)
{
	return (struct ks_ram_source){ find_resident, copy, memory, memory->page_bytes };
}

uint64_t ks_vmm_memory_reads(const struct ks_vmm_memory *memory)
{
	return memory->reads;
}

struct mapping {
	uint64_t start, end;
	bool is_writable;
	const char *path;
};

/* "7f3a00000000-7f3a80000000 rw-p 00000000 00:00 0    PATH" */
static struct mapping parse_mapping(char *line)
{
	struct mapping mapping = { .start = strtoull(line, &line, 16) };

	mapping.end = *line ? strtoull(line + 1, &line, 16) : mapping.start;
	mapping.is_writable = ks_starts_with(line, " rw");
	for (int field = 0; field < 4; field++) {
		line += strspn(line, " ");
		line += strcspn(line, " ");
	}
	mapping.path = line + strspn(line, " ");
	return mapping;
}

/* By name. The flags in smaps would tell, but to show them the kernel walks over all of RAM. */
static bool is_device(int32_t pid, const char *path)
{
	static const struct {
		const char *prefix;
		bool is_device;
	} names[] = {
		{ "anon_inode:[kvm-gmem]", false },
		{ "/dev/zero", false },
		{ "/dev/dax", false },
		{ "anon_inode:", true },
		{ "/dev/vfio/", true },
		{ "/dmabuf:", true },
		{ "/sys/", true },
	};
	struct stat status;

	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (ks_starts_with(path, names[i].prefix))
			return names[i].is_device;
	if (!ks_starts_with(path, "/dev/"))
		return false;

	KS_AUTO_FREE char *in_its_root = ks_format("/proc/%d/root%s", pid, path);

	return !stat(in_its_root, &status) && S_ISCHR(status.st_mode);
}

void ks_vmm_memory_drop_devices(const struct ks_vmm_memory *memory, const char *maps,
				struct ks_ram *ram)
{
	KS_AUTO_FREE char *text =
		maps ? ks_strdup(maps) : ks_read_text("/proc/%d/maps", memory->pid);

	if (!text)
		ram->regions.len = 0;
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		struct mapping mapping = parse_mapping(line);
		size_t kept = 0;

		if (!is_device(memory->pid, mapping.path))
			continue;
		KS_VEC_FOR_EACH(region, &ram->regions)
			if (region->hva >= mapping.end ||
			    region->hva + region->size <= mapping.start)
				ram->regions.items[kept++] = *region;
		ram->regions.len = kept;
	}
}

struct ks_ram ks_vmm_memory_guess_ram(struct ks_vmm_memory *memory)
{
	struct ks_ram ram = { ks_vmm_memory_source(memory), .unplaced = true };
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/maps", memory->pid);

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		struct mapping mapping = parse_mapping(line);
		uint64_t size = mapping.end - mapping.start;

		if (size >= MIN_RAM_BYTES && mapping.is_writable &&
		    !is_device(memory->pid, mapping.path))
			ks_ram_add(&ram,
				   (struct ks_ram_region){ mapping.start, mapping.start, size });
	}
	return ram;
}
