#include "guest/user/mappings.h"

#include "base/map.h"
#include "program/image.h"

#define MAX_TREE_DEPTH 64
/* A program's code comes at most this many mappings after the one with its ELF header. */
#define MAX_SEGMENTS_BEFORE 4
#define HEADER_BYTES 4096
#define VMA_EXECUTABLE 4

enum { MAPLE_LEAF = 1, MAPLE_INNER = 2, MAPLE_INNER_WITH_GAPS = 3 };

/* The searches return a VMA, NO_VMA for a gap, or 0 if they fail. They narrow @gap as they go. */
#define NO_VMA 1

static uint64_t find_in_maple_tree(struct ks_guest_kernel *kernel, uint64_t mm, uint64_t gva,
				   struct ks_guest_extent *gap)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	uint64_t entry = ks_vspace_u64(&kernel->space, mm + layout->mm.maple_root);

	/* Only the root has the bit that marks a node; those below are known by their parent. */
	for (int depth = 0; (depth || ks_is_xarray_node(entry)) && depth < MAX_TREE_DEPTH;
	     depth++) {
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

			if (gva <= last)
				gap->last = last;
			if (gva <= last || (slot && !last))
				break;
			gap->first = last + 1;
		}
		entry = ks_vspace_u64(&kernel->space, node + at.slots + 8 * slot);
		if (type == MAPLE_LEAF)
			return entry ?: NO_VMA;
	}
	return 0;
}

static uint64_t find_in_rb_tree(struct ks_guest_kernel *kernel, uint64_t mm, uint64_t gva,
				struct ks_guest_extent *gap)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;
	uint64_t node = ks_vspace_u64(space, mm + layout->mm.rb_root);

	for (int depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
		uint64_t vma = node - layout->vma.rb_node;
		uint64_t start = ks_vspace_u64(space, vma + layout->vma.start);
		uint64_t end = gva < start ? 0 : ks_vspace_u64(space, vma + layout->vma.end);

		if (gva < end)
			return vma;
		if (gva < start)
			gap->last = start - 1;
		else
			gap->first = end;
		node = ks_vspace_u64(space,
				     node + (gva < start ? layout->rb_left : layout->rb_right));
	}
	return node ? 0 : NO_VMA;
}

static uint64_t find_vma(struct ks_guest_kernel *kernel, uint64_t mm, uint64_t gva,
			 struct ks_guest_extent *gap)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	const __auto_type at = &layout->vma;

	*gap = (struct ks_guest_extent){ .last = UINT64_MAX };
	if (!mm || !kernel->space.paging ||
	    !KS_HAS_MEMBERS(at->start, at->end, at->mm, at->flags, at->file, at->page_offset))
		return 0;
	if (KS_HAS_MEMBERS(layout->mm.maple_root))
		return find_in_maple_tree(kernel, mm, gva, gap);
	return KS_HAS_MEMBERS(layout->mm.rb_root, at->rb_node)
		       ? find_in_rb_tree(kernel, mm, gva, gap)
		       : 0;
}

bool ks_guest_task_is_unchanged(struct ks_guest_kernel *kernel, const struct ks_guest_task *task)
{
	const __auto_type at = &kernel->layout.task;
	struct ks_vspace *space = &kernel->space;

	return ks_vspace_u64(space, task->gva + at->mm) == task->mm_gva &&
	       ks_vspace_u32(space, task->gva + at->pid) == (uint32_t)task->pid &&
	       ks_guest_task_exec_id(kernel, task->gva) == (uint32_t)task->exec_id;
}

struct ks_guest_inode ks_guest_inode_read(struct ks_guest_kernel *kernel, uint64_t gva)
{
	enum { NUMBER, GENERATION, SIZE, SECONDS, NANOSECONDS, CACHE, COUNT };
	const __auto_type at = &kernel->layout.inode;
	const uint32_t offsets[COUNT] = { at->number,	  at->generation,  at->size,
					  at->modified_s, at->modified_ns, at->cache };
	uint64_t values[COUNT];

	if (!gva || !ks_vspace_members(&kernel->space, gva, offsets, COUNT, values))
		return (struct ks_guest_inode){ 0 };

	/* The generation and the nanoseconds have 32 bits. */
	uint64_t version = ks_hash_pair(
		ks_hash_pair(ks_hash_pair(values[NUMBER], values[SIZE]), values[SECONDS]),
		ks_key_of_pair((uint32_t)values[GENERATION], (uint32_t)values[NANOSECONDS]));

	return (struct ks_guest_inode){ gva, version, values[CACHE], values[SIZE],
					(uint32_t)values[NANOSECONDS] };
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
		.offset = values[FILE_GVA] ? values[PAGE_OFFSET] << space->paging->page_shift : 0,
		.file_gva = values[FILE_GVA],
		.is_code = values[FLAGS] & VMA_EXECUTABLE,
	};
	if (out->file_gva && KS_HAS_MEMBERS(layout->file.inode))
		out->inode = ks_guest_inode_read(
			kernel, ks_vspace_u64(space, out->file_gva + layout->file.inode));
	out->is_vdso = !out->file_gva && KS_HAS_MEMBERS(layout->mm.vdso) &&
		       ks_vspace_u64(space, mm + layout->mm.vdso) == out->start;
	return true;
}

bool ks_guest_mapping_find(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			   uint64_t gva, struct ks_guest_mapping *out)
{
	struct ks_guest_extent gap;

	return read_vma(kernel, find_vma(kernel, task->mm_gva, gva, &gap), task->mm_gva, out) &&
	       gva >= out->start && gva < out->end && ks_guest_task_is_unchanged(kernel, task);
}

bool ks_guest_extent_find(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			  uint64_t gva, struct ks_guest_extent *out)
{
	uint64_t vma = find_vma(kernel, task->mm_gva, gva, out);
	struct ks_guest_mapping mapping;

	if (read_vma(kernel, vma, task->mm_gva, &mapping))
		*out = (struct ks_guest_extent){ mapping.start, mapping.end - 1, mapping.is_code };
	else if (vma != NO_VMA)
		return false;
	return gva >= out->first && gva <= out->last && ks_guest_task_is_unchanged(kernel, task);
}

uint64_t ks_guest_task_translate(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
				 uint64_t gva)
{
	if (!KS_HAS_MEMBERS(kernel->layout.mm.root))
		return KS_NO_GPA;

	uint64_t root = ks_vspace_u64(&kernel->space, task->mm_gva + kernel->layout.mm.root);
	struct ks_vspace user = { &kernel->ram, kernel->space.paging,
				  .root_gpa = ks_vspace_translate(&kernel->space, root) };

	return user.root_gpa == KS_NO_GPA ? KS_NO_GPA : ks_vspace_translate(&user, gva);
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

struct ks_build_id ks_guest_mapping_build_id(struct ks_guest_kernel *kernel,
					     const struct ks_guest_task *task,
					     const struct ks_guest_mapping *mapping)
{
	uint64_t gpa = header_in_task(kernel, task, *mapping);
	uint8_t page[HEADER_BYTES];
	struct ks_span bytes = { page, sizeof(page) };

	if (gpa == KS_NO_GPA || !ks_ram_read(&kernel->ram, gpa, page, sizeof(page)))
		return (struct ks_build_id){ 0 };

	KS_AUTO(ks_image) image = ks_image_of_bytes(&bytes);

	return image->build_id;
}
