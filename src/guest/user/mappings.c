/* mappings.c - the files behind a guest task's addresses. The guest changes them as we read. */
#include <elf.h>

#include "base/map.h"
#include "guest/kernel/tasks.h"

#define MAX_TREE_DEPTH 64
#define MAX_PATH_PARTS 128
#define MAX_PATH_BYTES 4000
#define MAX_NAME_BYTES 256
/* A program's code comes at most this many mappings after the one with its ELF header. */
#define MAX_SEGMENTS_BEFORE 4
#define HEADER_BYTES 4096
#define VMA_EXECUTABLE 4

enum { MAPLE_LEAF = 1, MAPLE_INNER = 2, MAPLE_INNER_WITH_GAPS = 3 };

/* In both the maple tree and the xarray, this tells a node from a stored pointer. */
static bool is_node(uint64_t entry)
{
	return (entry & 3) == 2 && ks_is_kernel_gva(entry);
}

static uint64_t find_in_maple_tree(struct ks_guest_kernel *kernel, uint64_t mm, uint64_t gva)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t entry = ks_vspace_u64(&kernel->space, mm + layout->mm.maple_root);

	/* Only the root has the bit that marks a node; those below are known by their parent. */
	for (int depth = 0; (depth || is_node(entry)) && depth < MAX_TREE_DEPTH; depth++) {
		uint64_t node = entry & ~(uint64_t)0xff, type = entry >> 3 & 15;
		__auto_type at =
			type == MAPLE_INNER_WITH_GAPS ? layout->maple_with_gaps : layout->maple;
		size_t count = (at.slots - at.pivots) / 8, slot = 0;
		uint8_t pivots[256];

		if (type < MAPLE_LEAF || type > MAPLE_INNER_WITH_GAPS ||
		    count > sizeof(pivots) / 8 ||
		    !ks_vspace_read(&kernel->space, node + at.pivots, pivots, 8 * count))
			break;
		/* A pivot is the last address of its slot. The last slot in use may have none. */
		for (; slot < count; slot++) {
			uint64_t last = ks_guest_uint(pivots + 8 * slot, 8);

			if (gva <= last || (slot && !last))
				break;
		}
		entry = ks_vspace_u64(&kernel->space, node + at.slots + 8 * slot);
		if (type == MAPLE_LEAF)
			return entry;
	}
	return 0;
}

static uint64_t find_in_rb_tree(struct ks_guest_kernel *kernel, uint64_t mm, uint64_t gva)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;
	uint64_t node = ks_vspace_u64(space, mm + layout->mm.rb_root);

	for (int depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
		uint64_t vma = node - layout->vma.rb_node;

		if (gva < ks_vspace_u64(space, vma + layout->vma.start))
			node = ks_vspace_u64(space, node + layout->rb_left);
		else if (gva >= ks_vspace_u64(space, vma + layout->vma.end))
			node = ks_vspace_u64(space, node + layout->rb_right);
		else
			return vma;
	}
	return 0;
}

bool ks_guest_task_is_unchanged(struct ks_guest_kernel *kernel, const struct ks_guest_task *task)
{
	const __auto_type at = &kernel->layout.task;
	struct ks_vspace *space = &kernel->space;

	/* Before Linux 5.7 the exec id has 32 bits. */
	return ks_vspace_u64(space, task->gva + at->mm) == task->mm_gva &&
	       ks_vspace_u32(space, task->gva + at->pid) == (uint32_t)task->pid &&
	       ks_vspace_u32(space, task->gva + at->exec_id) == (uint32_t)task->exec_id;
}

uint64_t ks_guest_inode_version(struct ks_guest_kernel *kernel, uint64_t inode_gva)
{
	enum { NUMBER, GENERATION, SIZE, SECONDS, NANOSECONDS, COUNT };
	const __auto_type at = &kernel->layout.inode;
	const uint32_t offsets[COUNT] = { at->number, at->generation, at->size, at->modified_s,
					  at->modified_ns };
	uint64_t values[COUNT];

	if (!inode_gva || !ks_vspace_members(&kernel->space, inode_gva, offsets, COUNT, values))
		return 0;
	/* These two have 32 bits. */
	return ks_hash_pair(
		ks_hash_pair(ks_hash_pair(values[NUMBER], values[SIZE]), values[SECONDS]),
		ks_key_of_pair((uint32_t)values[GENERATION], (uint32_t)values[NANOSECONDS]));
}

static bool read_vma(struct ks_guest_kernel *kernel, uint64_t vma, uint64_t mm,
		     struct ks_guest_mapping *out)
{
	enum { START, END, MM, FLAGS, FILE_GVA, PAGE_OFFSET, COUNT };
	const struct ks_guest_layout *layout = &kernel->layout;
	const __auto_type at = &layout->vma;
	const uint32_t offsets[COUNT] = { at->start, at->end,  at->mm,
					  at->flags, at->file, at->page_offset };
	struct ks_vspace *space = &kernel->space;
	uint64_t values[COUNT];

	if (!ks_is_kernel_gva(vma) || !ks_vspace_members(space, vma, offsets, COUNT, values) ||
	    values[MM] != mm)
		return false;
	*out = (struct ks_guest_mapping){
		.start = values[START],
		.end = values[END],
		.offset = values[PAGE_OFFSET] << space->paging->page_shift,
		.file_gva = values[FILE_GVA],
		.is_code = values[FLAGS] & VMA_EXECUTABLE,
	};
	if (out->file_gva && KS_HAS_MEMBERS(layout->file.inode)) {
		out->inode_gva = ks_vspace_u64(space, out->file_gva + layout->file.inode);
		out->inode_version = ks_guest_inode_version(kernel, out->inode_gva);
	}
	out->is_vdso = !out->file_gva && KS_HAS_MEMBERS(layout->mm.vdso) &&
		       ks_vspace_u64(space, mm + layout->mm.vdso) == out->start;
	return true;
}

bool ks_guest_mapping_find(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			   uint64_t gva, struct ks_guest_mapping *out)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	const __auto_type at = &layout->vma;
	uint64_t mm = task->mm_gva, vma = 0;

	if (!mm || !kernel->space.paging ||
	    !KS_HAS_MEMBERS(at->start, at->end, at->mm, at->flags, at->file, at->page_offset))
		return false;
	if (KS_HAS_MEMBERS(layout->mm.maple_root))
		vma = find_in_maple_tree(kernel, mm, gva);
	else if (KS_HAS_MEMBERS(layout->mm.rb_root, at->rb_node))
		vma = find_in_rb_tree(kernel, mm, gva);
	return read_vma(kernel, vma, mm, out) && gva >= out->start && gva < out->end &&
	       ks_guest_task_is_unchanged(kernel, task);
}

uint64_t ks_guest_task_translate(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
				 uint64_t gva)
{
	uint64_t root = ks_vspace_u64(&kernel->space, task->mm_gva + kernel->layout.mm.root);
	struct ks_vspace user = { &kernel->ram, kernel->space.paging,
				  .root_gpa = ks_vspace_translate(&kernel->space, root) };

	return user.root_gpa == KS_NO_GPA ? KS_NO_GPA : ks_vspace_translate(&user, gva);
}

/* Lists the dentries from the file up to the root, across mounts. Returns their count, or 0. */
static size_t climb(struct ks_guest_kernel *kernel, uint64_t file, uint64_t *dentries)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;
	uint64_t dentry = ks_vspace_u64(space, file + layout->file.dentry);
	uint64_t mount = ks_vspace_u64(space, file + layout->file.mount) - layout->mount.inner;
	size_t count = 0;

	for (int steps = 0; dentry && steps < MAX_PATH_PARTS; steps++) {
		uint64_t parent = ks_vspace_u64(space, dentry + layout->dentry.parent);

		if (dentry == ks_vspace_u64(space, mount + layout->mount.root)) {
			parent = ks_vspace_u64(space, mount + layout->mount.parent);
			if (parent == mount)
				return count;
			dentry = ks_vspace_u64(space, mount + layout->mount.point);
			mount = parent;
			continue;
		}
		dentries[count++] = dentry;
		/* A file in no folder, such as a memfd. */
		if (parent == dentry)
			return count;
		dentry = parent;
	}
	return 0;
}

bool ks_guest_mapping_path(struct ks_guest_kernel *kernel, const struct ks_guest_mapping *mapping,
			   struct ks_buf *out)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t dentries[MAX_PATH_PARTS];
	char name[MAX_NAME_BYTES];

	if (!KS_HAS_MEMBERS(layout->file.dentry, layout->file.mount, layout->dentry.parent,
			    layout->dentry.name, layout->mount.root))
		return false;

	size_t count = climb(kernel, mapping->file_gva, dentries), start = out->len;

	while (count--) {
		uint64_t name_gva =
			ks_vspace_u64(&kernel->space, dentries[count] + layout->dentry.name);

		/* The path is later opened below a folder of the user's, and must not leave it. */
		if (!ks_vspace_string(&kernel->space, name_gva, name, sizeof(name)) ||
		    strchr(name, '/') || !strcmp(name, "..") || out->len - start > MAX_PATH_BYTES)
			return false;
		ks_buf_format(out, "/%s", name);
	}
	return out->len > start;
}

static uint64_t header_in_task(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			       struct ks_guest_mapping mapping)
{
	uint64_t file = mapping.file_gva;

	for (int step = 0; mapping.offset; step++)
		if (step == MAX_SEGMENTS_BEFORE ||
		    !ks_guest_mapping_find(kernel, task, mapping.start - 1, &mapping))
			return KS_NO_GPA;
	return mapping.file_gva == file ? ks_guest_task_translate(kernel, task, mapping.start)
					: KS_NO_GPA;
}

/* A forked task has mapped only the pages that it touched, but the page cache has the rest. */
static uint64_t header_in_page_cache(struct ks_guest_kernel *kernel, uint64_t file)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;

	if (!kernel->at.vmemmap_base || !layout->page_bytes ||
	    !KS_HAS_MEMBERS(layout->file.cache, layout->cache_root, layout->cache_slots))
		return KS_NO_GPA;

	uint64_t cache = ks_vspace_u64(space, file + layout->file.cache);
	uint64_t entry = ks_vspace_u64(space, cache + layout->cache_root);

	for (int depth = 0; is_node(entry) && depth < MAX_TREE_DEPTH; depth++)
		entry = ks_vspace_u64(space, entry - 2 + layout->cache_slots);
	if (!ks_is_kernel_gva(entry) || entry & 3)
		return KS_NO_GPA;
	return (entry - ks_vspace_u64(space, kernel->at.vmemmap_base)) / layout->page_bytes
	       << space->paging->page_shift;
}

#define ELF_FIELD(at, type, field)                                                                 \
	ks_guest_uint((at) + offsetof(type, field), sizeof(((type *)0)->field))

static struct ks_build_id build_id_of_header(const uint8_t *page)
{
	uint64_t table = ELF_FIELD(page, Elf64_Ehdr, e_phoff);
	struct ks_build_id id = { 0 };

	if (memcmp(page, ELFMAG, SELFMAG) != 0 || page[EI_CLASS] != ELFCLASS64)
		return id;
	for (size_t left = ELF_FIELD(page, Elf64_Ehdr, e_phnum);
	     left && !id.len && table <= HEADER_BYTES - sizeof(Elf64_Phdr);
	     left--, table += sizeof(Elf64_Phdr)) {
		uint64_t at = ELF_FIELD(page + table, Elf64_Phdr, p_offset);
		uint64_t size = ELF_FIELD(page + table, Elf64_Phdr, p_filesz);

		if (ELF_FIELD(page + table, Elf64_Phdr, p_type) == PT_NOTE && at < HEADER_BYTES)
			id = ks_build_id_from_notes(
				(struct ks_span){ page + at, KS_MIN(size, HEADER_BYTES - at) });
	}
	return id;
}

struct ks_build_id ks_guest_mapping_build_id(struct ks_guest_kernel *kernel,
					     const struct ks_guest_task *task,
					     const struct ks_guest_mapping *mapping)
{
	uint64_t gpa = header_in_task(kernel, task, *mapping);
	uint8_t page[HEADER_BYTES];

	if (gpa == KS_NO_GPA)
		gpa = header_in_page_cache(kernel, mapping->file_gva);
	if (gpa == KS_NO_GPA || !ks_ram_read(&kernel->ram, gpa, page, sizeof(page)))
		return (struct ks_build_id){ 0 };
	return build_id_of_header(page);
}
