#include "capture/guests/vmm_memory.h"

#include <fcntl.h>

#include "base/file.h"
#include "capture/guests/ram_files.h"
#include "capture/guests/vmm_maps.h"
#include "capture/host/diagnosis.h"

#define MIN_RAM_BYTES ((uint64_t)24 << 20)
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)

struct ks_vmm_memory {
	int32_t pid;
	int pagemap_fd; /* shows no page once the process is gone, so a reused pid is never read */
	int mem_fd;
	struct ks_ram_files files;
	bool has_private_file; /* among what has been read; the VMM may map other memory over it */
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
	**out = (struct ks_vmm_memory){
		pid, pagemap_fd, mem_fd, { .pid = pid }, .page_bytes = (size_t)getpagesize()
	};
	return 0;
}

void ks_vmm_memory_free(struct ks_vmm_memory *memory)
{
	if (!memory)
		return;
	close(memory->pagemap_fd);
	close(memory->mem_fd);
	ks_ram_files_fini(&memory->files);
	free(memory);
}

/* Where the process is gone, every page seems to be swapped out. */
static void read_pagemap(struct ks_vmm_memory *memory, uint64_t hva, size_t count,
			 uint64_t *entries)
{
	ssize_t size = ks_pread_all(memory->pagemap_fd, entries, count * sizeof(*entries),
				    hva / memory->page_bytes * sizeof(*entries));

	memory->reads++;
	for (size_t i = (size_t)KS_MAX(size, 0) / sizeof(*entries); i < count; i++)
		entries[i] = PAGE_IS_SWAPPED;
}

/* The bit for swap also marks a page that is being migrated, or is poisoned. */
static bool is_untouched(uint64_t entry)
{
	return !(entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED));
}

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	struct ks_vmm_memory *memory = context;
	uint64_t entries[KS_RAM_BATCH_PAGES];
	size_t page = memory->page_bytes;

	read_pagemap(memory, hva, count, entries);
	memset(out, false, count);
	for (size_t i = 0, len; i < count; i += len) {
		len = 1;
		if (!is_untouched(entries[i]))
			continue;

		struct ks_ram_extent extent = ks_ram_files_find(&memory->files, hva + i * page);

		len = KS_MIN(count - i, (extent.end_hva - hva) / page - i);
		if (extent.file)
			ks_ram_file_readable(extent.file, extent.offset, len, out + i);
	}
	for (size_t i = 0; i < count; i++)
		out[i] = is_untouched(entries[i]) ? out[i] : entries[i] & PAGE_IS_PRESENT;
}

/*
 * process_vm_readv() would be faster, but it disturbs the guest in two ways that /proc/PID/mem
 * does not. Before Linux 6.5 it takes NUMA hinting faults, which move the pages to our node. From
 * 5.19 it gives the VMM a copy of its own of each page that KSM or a fork has left shared.
 */
static bool copy_mapped(struct ks_vmm_memory *memory, uint64_t hva, void *to, size_t size)
{
	memory->reads++;
	return ks_pread_all(memory->mem_fd, to, size, hva) == (ssize_t)size;
}

/* The guest may have written a page since it was asked about, so each is looked up again. */
static bool copy_private(struct ks_vmm_memory *memory, const struct ks_ram_extent *extent,
			 uint64_t hva, uint8_t *to, size_t size)
{
	size_t page = memory->page_bytes, skew = hva % page;
	size_t count = (skew + size + page - 1) / page;
	uint64_t entries[KS_RAM_BATCH_PAGES];

	read_pagemap(memory, hva - skew, count, entries);
	for (size_t first = 0, last = 0; first < count; first = last) {
		uint64_t state = entries[first] & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED);

		while (last < count &&
		       (entries[last] & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED)) == state)
			last++;

		size_t start = first ? first * page - skew : 0;
		size_t len = KS_MIN(last * page - skew, size) - start;
		bool is_read = false;

		if (state == PAGE_IS_PRESENT)
			is_read = copy_mapped(memory, hva + start, to + start, len);
		else if (is_untouched(state) && extent->file)
			is_read = ks_ram_file_read(extent->file, extent->offset + start, to + start,
						   len);
		if (!is_read)
			return false;
	}
	return true;
}

static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	struct ks_vmm_memory *memory = context;

	for (size_t done = 0, len; done < size; done += len) {
		struct ks_ram_extent extent = ks_ram_files_find(&memory->files, hva + done);
		uint8_t *part = (uint8_t *)to + done;
		bool is_read;

		len = KS_MIN(size - done, extent.end_hva - hva - done);
		memory->has_private_file |= extent.file && !extent.is_shared;
		if (extent.file && extent.is_shared) {
			memory->reads++;
			is_read = ks_ram_file_read(extent.file, extent.offset, part, len);
		} else if (memory->has_private_file) {
			is_read = copy_private(memory, &extent, hva + done, part, len);
		} else {
			is_read = copy_mapped(memory, hva + done, part, len);
		}
		if (!is_read)
			return false;
	}
	return true;
}

struct ks_ram_source ks_vmm_memory_source(struct ks_vmm_memory *memory)
{
	return (struct ks_ram_source){ find_resident, copy, memory, memory->page_bytes };
}

void ks_vmm_memory_remapped(struct ks_vmm_memory *memory)
{
	ks_ram_files_list(&memory->files);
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

void ks_vmm_memory_drop_devices(const struct ks_vmm_memory *memory, const char *maps,
				struct ks_ram *ram)
{
	KS_AUTO_FREE char *text =
		maps ? ks_strdup(maps) : ks_read_text("/proc/%d/maps", memory->pid);
	struct ks_vmm_mapping mapping;

	if (!text)
		ram->regions.len = 0;
	for (char *rest = text; ks_vmm_mapping_next(&rest, &mapping);) {
		if (!ks_vmm_mapping_is_device(memory->pid, &mapping))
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
	struct ks_vmm_mapping mapping;

	for (char *rest = text; ks_vmm_mapping_next(&rest, &mapping);) {
		uint64_t size = mapping.end - mapping.start;

		if (size >= MIN_RAM_BYTES && mapping.is_writable &&
		    !ks_vmm_mapping_is_device(memory->pid, &mapping))
			ks_ram_add(&ram,
				   (struct ks_ram_region){ mapping.start, mapping.start, size });
	}
	return ram;
}
