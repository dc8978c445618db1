/* mappings.c - mm_struct and vm_area_struct, from the mappings of a few processes. */
#include "guest/kernel/infer/inference.h"

#define MAX_MMS 16
#define MAX_VMAS_OF_MM 64
#define MM_BYTES 2048
/* The tree of mappings and the page tables come within so many bytes. */
#define MM_HEAD_BYTES 256
#define VMA_BYTES 192
#define MAX_TREE_DEPTH 16
#define MAX_USER_GVA (UINT64_C(1) << 56)
#define AUXV_VDSO 33

/* Unless it is shuffled, a VMA begins with its bounds. */
enum { VMA_START = 0, VMA_END = 8 };
enum { VM_ACCESS = 0x7, VM_EXEC = 0x4, VM_MAY_SHIFT = 4, VM_STACK = 0x133, VM_STACK_MASK = 0x13b };
enum { RB_RIGHT = 8, RB_LEFT = 16, RB_BLACK_ROOT = 1 };

/* A node of a maple tree has 256 bytes: its parent, then pivots, slots and, in one kind, gaps. */
enum { MAPLE_BYTES = 256, MAPLE_PIVOTS = 8, MAPLE_SLOTS = 128, MAPLE_SLOTS_BEFORE_GAPS = 80 };
enum { MAPLE_LEAF = 1, MAPLE_INNER_WITH_GAPS = 3 };

static bool is_vma_of(const struct ks_instance *vma, uint64_t mm_gva)
{
	uint64_t start = ks_word_at(vma, VMA_START), end = ks_word_at(vma, VMA_END);

	if (start >= end || end > MAX_USER_GVA || (start | end) % 4096)
		return false;
	for (uint32_t at = 0; at < vma->size; at += 8)
		if (ks_word_at(vma, at) == mm_gva)
			return true;
	return false;
}

/* Returns NULL, and adds nothing, unless a VMA of that process lies at @gva. */
static const struct ks_instance *add_vma(struct ks_inference *inference,
					 const struct ks_instance *mm, uint64_t gva)
{
	const struct ks_instance *vma = ks_instances_add(inference, &inference->vmas, gva, mm);

	if (!vma || is_vma_of(vma, mm->gva))
		return vma;
	inference->vmas.len--;
	return NULL;
}

/* ---- The tree ---- */

/* The root node points back to its tree, which holds little but the pointer to that node. */
static enum ks_evidence is_maple_root(struct ks_inference *inference, const struct ks_instance *mm,
				      uint32_t at)
{
	uint64_t entry = ks_word_at(mm, at);
	uint64_t parent =
		ks_is_xarray_node(entry) ? ks_peek(inference, entry - entry % MAPLE_BYTES) : 0;

	return ks_confirms_if(parent & 1 && parent > mm->gva && parent < mm->gva + at);
}

/* Adds VMAs from the highest down, since the stack and the vdso are among the last. */
static void add_maple_node(struct ks_inference *inference, const struct ks_instance *mm,
			   uint64_t entry, int depth, size_t limit)
{
	uint64_t type = entry >> 3 & 15;
	uint32_t slots = type == MAPLE_INNER_WITH_GAPS ? MAPLE_SLOTS_BEFORE_GAPS : MAPLE_SLOTS;
	uint32_t pivots = (slots - MAPLE_PIVOTS) / 8;
	uint8_t bytes[MAPLE_BYTES];
	struct ks_instance node = { .bytes = bytes, .size = sizeof(bytes) };

	if (depth == MAX_TREE_DEPTH ||
	    !ks_peek_bytes(inference, entry - entry % MAPLE_BYTES, bytes, sizeof(bytes)))
		return;
	for (uint32_t slot = pivots + 1; slot-- && inference->vmas.len < limit;) {
		uint64_t child = ks_word_at(&node, slots + 8 * slot);

		if (type != MAPLE_LEAF) {
			add_maple_node(inference, mm, child, depth + 1, limit);
			continue;
		}

		/* A pivot is the last address of its slot. This proves the node's layout. */
		const struct ks_instance *vma =
			slot < pivots ? add_vma(inference, mm, child) : NULL;

		if (vma &&
		    ks_word_at(vma, VMA_END) - 1 != ks_word_at(&node, MAPLE_PIVOTS + 8 * slot))
			inference->vmas.len--;
	}
}

/* Before Linux 6.1, an mm_struct begins with its first VMA, and then the root of an rbtree. */
enum { MM_RB_ROOT = 8 };

static enum ks_evidence is_rb_node(struct ks_inference *inference, const struct ks_instance *mm,
				   uint32_t at)
{
	uint8_t bytes[VMA_BYTES];
	struct ks_instance vma = { ks_word_at(mm, MM_RB_ROOT) - at, bytes, .size = sizeof(bytes) };

	if (!ks_peek_bytes(inference, vma.gva, bytes, sizeof(bytes)) || !is_vma_of(&vma, mm->gva) ||
	    ks_word_at(&vma, at) != RB_BLACK_ROOT)
		return KS_NO_EVIDENCE;
	return ks_confirms_if(ks_peek(inference, ks_word_at(&vma, at + RB_RIGHT) - at +
							 VMA_START) >= ks_word_at(&vma, VMA_END));
}

static void add_rb_node(struct ks_inference *inference, const struct ks_instance *mm, uint64_t node,
			int depth, size_t limit)
{
	uint32_t at = inference->layout.vma.rb_node;

	if (depth == MAX_TREE_DEPTH || inference->vmas.len >= limit)
		return;

	const struct ks_instance *vma = add_vma(inference, mm, node - at);

	for (uint32_t child = RB_RIGHT; vma && child <= RB_LEFT; child += 8)
		add_rb_node(inference, mm, ks_word_at(vma, at + child), depth + 1, limit);
}

static void find_tree(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	const struct ks_instances *mms = &inference->mms;
	uint32_t maple_root =
		ks_only_offset(inference, mms, ks_words(0, MM_HEAD_BYTES), is_maple_root);

	/* The node comes before the VMA's pointer to its mm_struct. */
	if (!KS_HAS_MEMBERS(maple_root))
		layout->vma.rb_node = ks_only_offset(inference, mms, ks_words(16, 48), is_rb_node);
	KS_VEC_FOR_EACH(mm, mms) {
		size_t limit = inference->vmas.len + MAX_VMAS_OF_MM;

		if (KS_HAS_MEMBERS(maple_root))
			add_maple_node(inference, mm, ks_word_at(mm, maple_root), 0, limit);
		else if (KS_HAS_MEMBERS(layout->vma.rb_node))
			add_rb_node(inference, mm, ks_word_at(mm, MM_RB_ROOT), 0, limit);
	}
	if (!inference->vmas.len)
		return;
	layout->vma.start = VMA_START;
	layout->vma.end = VMA_END;
	if (KS_HAS_MEMBERS(maple_root)) {
		layout->mm.maple_root = maple_root;
		layout->maple.pivots = layout->maple_with_gaps.pivots = MAPLE_PIVOTS;
		layout->maple.slots = MAPLE_SLOTS;
		layout->maple_with_gaps.slots = MAPLE_SLOTS_BEFORE_GAPS;
	} else {
		layout->mm.rb_root = MM_RB_ROOT;
		layout->rb_left = RB_LEFT;
		layout->rb_right = RB_RIGHT;
	}
}

/* ---- A VMA ---- */

static enum ks_evidence is_own_mm(struct ks_inference *inference KS_UNUSED,
				  const struct ks_instance *vma, uint32_t at)
{
	return ks_decided_by(ks_word_at(vma, at) == vma->owner->gva);
}

/* No access is allowed that may not be allowed, and each process has a stack that grows down. */
static enum ks_evidence are_flags(struct ks_inference *inference KS_UNUSED,
				  const struct ks_instance *vma, uint32_t at)
{
	uint64_t flags = ks_word_at(vma, at);

	if (flags & VM_ACCESS & ~(flags >> VM_MAY_SHIFT) || ks_is_pointer(flags))
		return KS_REFUTES;
	return ks_confirms_if((flags & VM_STACK_MASK) == VM_STACK);
}

/* The file follows. Without one, this is the number of the page at which the VMA first began. */
static enum ks_evidence is_page_offset(struct ks_inference *inference,
				       const struct ks_instance *vma, uint32_t at)
{
	uint64_t page = ks_word_at(vma, VMA_START) >> inference->kernel->space.paging->page_shift;
	uint64_t offset = ks_word_at(vma, at), file = ks_word_at(vma, at + 8);

	if (ks_is_kernel_gva(offset) || (file && !ks_is_pointer(file)))
		return KS_REFUTES;
	return ks_confirms_if(!file && offset == page);
}

/* ---- The process ---- */

static enum ks_evidence is_root_table(struct ks_inference *inference, const struct ks_instance *mm,
				      uint32_t at)
{
	const struct ks_guest_kernel *kernel = inference->kernel;
	uint64_t root = ks_word_at(mm, at);

	if (!ks_is_pointer(root))
		return KS_REFUTES;
	if (kernel->arch->has_shared_root)
		return ks_confirms_if(ks_inference_translate(inference, root, kernel->at.stext) ==
				      kernel->at.stext - kernel->image_offset);
	KS_VEC_FOR_EACH(vma, &inference->vmas)
		if (vma->owner == mm &&
		    ks_ram_region_of(
			    &kernel->ram,
			    ks_inference_translate(inference, root, ks_word_at(vma, VMA_END) - 1)))
			return KS_CONFIRMS;
	return KS_NO_EVIDENCE;
}

static const struct ks_instance *vma_at(const struct ks_inference *inference,
					const struct ks_instance *mm, uint64_t gva)
{
	KS_VEC_FOR_EACH(vma, &inference->vmas)
		if (vma->owner == mm && gva >= ks_word_at(vma, VMA_START) &&
		    gva < ks_word_at(vma, VMA_END))
			return vma;
	return NULL;
}

/* The copy of the auxiliary vector has that address too, after its tag. */
static enum ks_evidence is_vdso(struct ks_inference *inference, const struct ks_instance *mm,
				uint32_t at)
{
	const __auto_type of_vma = &inference->layout.vma;
	uint64_t gva = ks_word_at(mm, at);

	if (gva > MAX_USER_GVA || gva % 4096 || ks_word_at(mm, at - 8) == AUXV_VDSO)
		return KS_REFUTES;

	const struct ks_instance *vma = gva ? vma_at(inference, mm, gva) : NULL;

	return ks_confirms_if(vma && ks_word_at(vma, VMA_START) == gva &&
			      ks_word_at(vma, of_vma->flags) & VM_EXEC &&
			      !ks_word_at(vma, of_vma->file));
}

/* The bounds of the arguments and of the environment follow, which lie higher up in that stack. */
static enum ks_evidence is_stack_top(struct ks_inference *inference, const struct ks_instance *mm,
				     uint32_t at)
{
	enum { BOUNDS = 4 };

	for (uint32_t i = 0; i < BOUNDS; i++)
		if (ks_word_at(mm, at + 8 * i) > ks_word_at(mm, at + 8 * i + 8))
			return KS_NO_EVIDENCE;

	const struct ks_instance *vma = vma_at(inference, mm, ks_word_at(mm, at));

	return ks_confirms_if(
		vma && vma == vma_at(inference, mm, ks_word_at(mm, at + 8 * BOUNDS)) &&
		(ks_word_at(vma, inference->layout.vma.flags) & VM_STACK_MASK) == VM_STACK);
}

bool ks_infer_mappings(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	struct ks_instances *mms = &inference->mms, *vmas = &inference->vmas;
	const __auto_type at = &layout->vma;

	*mms = ks_instances_new(inference, MAX_MMS, MM_BYTES);
	*vmas = ks_instances_new(inference, (size_t)MAX_MMS * MAX_VMAS_OF_MM, VMA_BYTES);
	ks_instances_follow(inference, mms, &inference->tasks, layout->task.mm);
	find_tree(inference);
	layout->mm.root = ks_only_offset(inference, mms, ks_words(0, MM_HEAD_BYTES), is_root_table);

	/* The flags come a few words after the mm_struct. */
	at->mm = ks_first_offset(inference, vmas, ks_words(0, VMA_BYTES), is_own_mm);
	at->flags = ks_only_offset(inference, vmas, ks_words(at->mm, 32), are_flags);
	at->page_offset =
		ks_first_offset(inference, vmas, ks_words(at->mm, VMA_BYTES), is_page_offset);
	at->file = ks_beside(at->page_offset, 8);
	if (!KS_HAS_MEMBERS(at->flags, at->file))
		return false;
	layout->mm.stack_top = ks_first_offset(inference, mms, ks_words(0, MM_BYTES), is_stack_top);
	layout->mm.vdso =
		ks_first_offset(inference, mms, ks_words(layout->mm.stack_top, MM_BYTES), is_vdso);
	return true;
}
