#include "capture/guests/vmm_memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "base/file.h"

#define MIN_RAM_BYTES ((uint64_t)24 << 20)
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)

struct ks_vmm_memory {
	int32_t pid;
	int pagemap_fd; /* shows no page once the process is gone, so a reused pid is never read */
	size_t page_bytes;
	uint64_t reads;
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
	*out = KS_NEW(struct ks_vmm_memory);
	**out = (struct ks_vmm_memory){ pid, fd, .page_bytes = (size_t)getpagesize() };
	return 0;
}

void ks_vmm_memory_free(struct ks_vmm_memory *memory)
{
	if (memory)
		close(memory->pagemap_fd);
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

/* Unlike /proc/PID/mem this refuses a device's memory, where a read could have effects. */
static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	struct ks_vmm_memory *memory = context;
	struct iovec local = { to, size }, remote = { .iov_len = size };

	memory->reads++;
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

struct ks_ram ks_vmm_memory_guess_ram(struct ks_vmm_memory *memory)
{
	struct ks_ram ram = { ks_vmm_memory_source(memory), .unplaced = true };
	KS_AUTO_FREE char *text = ks_read_text("/proc/%d/maps", memory->pid);

	/* "7f3a00000000-7f3a80000000 rw-p ..." */
	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		uint64_t start = strtoull(line, &line, 16);
		uint64_t end = *line ? strtoull(line + 1, &line, 16) : start;

		if (end - start >= MIN_RAM_BYTES && !strncmp(line, " rw", 3))
			ks_ram_add(&ram, (struct ks_ram_region){ start, start, end - start });
	}
	return ram;
}
