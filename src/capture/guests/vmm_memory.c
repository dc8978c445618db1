#include "capture/guests/vmm_memory.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/diagnosis.h"

#define MIN_RAM_BYTES ((uint64_t)24 << 20)
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)

struct ks_vmm_memory {
	int32_t pid;
	int pagemap_fd; /* shows no page once the process is gone, so a reused pid is never read */
	int mem_fd;
	size_t page_bytes;
	uint64_t reads;
};

static int open_in_proc(int32_t pid, const char *name, struct ks_error *err)
{
	KS_AUTO_FREE char *path = ks_format("/proc/%d/%s", pid, name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == ENOENT || errno == ESRCH)
		return ks_fail(err, -ESRCH, "it ended before its memory could be read");
	if (errno == EACCES || errno == EPERM)
		return ks_explain_memory_refusal(pid, err);
	return ks_fail(err, ks_errno(), "%s cannot be opened: %m", path);
}

int ks_vmm_memory_open(int32_t pid, struct ks_vmm_memory **out, struct ks_error *err)
{
	int pagemap_fd = open_in_proc(pid, "pagemap", err);

	KS_TRY(pagemap_fd);

	int mem_fd = open_in_proc(pid, "mem", err);

	if (mem_fd < 0) {
		close(pagemap_fd);
		return mem_fd;
	}
	*out = KS_NEW(struct ks_vmm_memory);
	**out = (struct ks_vmm_memory){ pid, pagemap_fd, mem_fd,
					.page_bytes = (size_t)getpagesize() };
	return 0;
}

void ks_vmm_memory_free(struct ks_vmm_memory *memory)
{
	if (!memory)
		return;
	close(memory->pagemap_fd);
	close(memory->mem_fd);
	free(memory);
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	struct ks_vmm_memory *memory = context;
	uint64_t entries[KS_RAM_BATCH_PAGES];
	ssize_t size = ks_pread_all(memory->pagemap_fd, entries, count * sizeof(*entries),
				    hva / memory->page_bytes * sizeof(*entries));

	memory->reads++;
	for (size_t i = 0; i < count; i++)
		out[i] = (ssize_t)(i * sizeof(*entries)) < size && entries[i] & PAGE_IS_PRESENT;
}

/*
 * process_vm_readv() would be faster, but it disturbs the guest in two ways that /proc/PID/mem
 * does not. Before Linux 6.5 it takes NUMA hinting faults, which move the pages to our node. From
 * 5.19 it gives the VMM a copy of its own of each page that KSM or a fork has left shared.
 */
static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	struct ks_vmm_memory *memory = context;

	memory->reads++;
	return ks_pread_all(memory->mem_fd, to, size, hva) == (ssize_t)size;
}

struct ks_ram_source ks_vmm_memory_source(struct ks_vmm_memory *memory)
{
	return (struct ks_ram_source){ find_resident, copy, memory, memory->page_bytes };
}

uint64_t ks_vmm_memory_reads(const struct ks_vmm_memory *memory)
{
	return memory->reads;
}

uint64_t ks_vmm_memory_swapped_bytes(const struct ks_vmm_memory *memory)
{
	static const char label[] = "\nVmSwap:";
	KS_AUTO_FREE char *status = ks_read_text("/proc/%d/status", memory->pid);
	const char *line = status ? strstr(status, label) : NULL;

	return line ? strtoull(line + strlen(label), NULL, 10) << 10 : 0;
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

/* This goes by the name. The flags in smaps would tell, but reading those walks over all of RAM. */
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

		if (!is_device(memory->pid, mapping.path))
			continue;
		KS_VEC_KEEP(region, &ram->regions,
			    region->hva >= mapping.end ||
				    region->hva + region->size <= mapping.start);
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
