/* page_cache.c - the xarray and struct page, from pages of code that processes have mapped. */
#include "guest/kernel/infer/inference.h"
#include "guest/kernel/struct_page.h"
#include "guest/kernel/xarray.h"

#define CACHE_BYTES 64
#define MAX_PAGES 64
#define PAGES_OF_FILE 16
#define MIN_PAGE_BYTES 56
#define MAX_PAGE_BYTES 128
#define MAX_FOLIO_PAGES 512
#define READS_OF_LOOKUP 8

/* A node has its shift, a count of used slots, its array, a list head, and then the slots. */
enum { NODE_COUNT = 2, NODE_ARRAY = 16, NODE_SLOTS = 40 };

static enum ks_evidence is_root(struct ks_inference *inference, const struct ks_instance *cache,
				uint32_t at)
{
	uint64_t entry = ks_word_at(cache, at);
	uint64_t array = entry % 4 ? ks_peek(inference, entry - entry % 4 + NODE_ARRAY) : 0;

	return ks_confirms_if(array > cache->gva && array <= cache->gva + at);
}

/* A node has 64 slots, or 16 with CONFIG_BASE_SMALL. This tests the logarithm of that number. */
static enum ks_evidence are_slot_bits(struct ks_inference *inference,
				      const struct ks_instance *cache, uint32_t bits)
{
	uint32_t root = inference->layout.cache.root;
	uint8_t head[NODE_COUNT + 1];

	if (is_root(inference, cache, root) != KS_CONFIRMS ||
	    !ks_peek_bytes(inference, ks_word_at(cache, root) / 4 * 4, head, sizeof(head)))
		return KS_NO_EVIDENCE;
	return ks_decided_by(!(head[0] % bits) && head[NODE_COUNT] <= 1u << bits);
}

/* Finds pages that both the process's page tables and the file's cache lead to. */
static void add_pages(struct ks_inference *inference, struct ks_instances *pages,
		      const struct ks_instance *cache)
{
	struct ks_guest_kernel *kernel = inference->kernel;
	const struct ks_guest_layout *layout = &inference->layout;
	const struct ks_instance *vma = cache->owner->owner->owner;
	unsigned int shift = kernel->space.paging->page_shift;
	uint64_t start = ks_word_at(vma, layout->vma.start);
	uint64_t count = (ks_word_at(vma, layout->vma.end) - start) >> shift;

	for (uint64_t i = 0; i < count; i += count / PAGES_OF_FILE + 1) {
		uint64_t index = ks_word_at(vma, layout->vma.page_offset) + i;
		uint64_t gpa = ks_inference_translate(
			inference, ks_word_at(vma->owner, layout->mm.root), start + (i << shift));

		if (gpa == KS_NO_GPA || !ks_inference_spend(inference, READS_OF_LOOKUP))
			continue;

		struct ks_instance *page =
			ks_instances_add(inference, pages,
					 ks_xarray_folio(&kernel->space, layout, cache->gva, index,
							 &(struct ks_xarray_leaf){ 0 }),
					 cache);

		if (page) {
			page->page.index = index;
			page->page.pfn = gpa >> shift;
		}
	}
}

static enum ks_evidence is_cache(struct ks_inference *inference KS_UNUSED,
				 const struct ks_instance *page, uint32_t at)
{
	return ks_decided_by(ks_word_at(page, at) == page->owner->gva);
}

/* This also proves where a node's slots begin. */
static enum ks_evidence is_index(struct ks_inference *inference KS_UNUSED,
				 const struct ks_instance *folio, uint32_t at)
{
	uint64_t first = ks_word_at(folio, at), within = folio->page.index - first;

	if (within >= MAX_FOLIO_PAGES || first & within)
		return KS_REFUTES;
	return ks_confirms_if(first);
}

static uint64_t vmemmap_by(const struct ks_inference *inference, const struct ks_instance *folio,
			   uint32_t page_bytes)
{
	uint64_t within = folio->page.index - ks_word_at(folio, inference->layout.page.index);

	return folio->gva - (folio->page.pfn - within) * page_bytes;
}

/* Two pages give the array's base and its stride. A debugger's private copy of one does not fit. */
static void find_array(struct ks_inference *inference, const struct ks_instances *pages)
{
	for (uint32_t bytes = MIN_PAGE_BYTES; bytes <= MAX_PAGE_BYTES; bytes += 8)
		KS_VEC_FOR_EACH(page, pages) {
			uint64_t base = vmemmap_by(inference, page, bytes);
			size_t agreeing = 0;

			KS_VEC_FOR_EACH(other, pages)
				agreeing += vmemmap_by(inference, other, bytes) == base;
			if (agreeing > 1 && 4 * agreeing > 3 * pages->len) {
				inference->layout.page.bytes = bytes;
				inference->vmemmap_gva = base;
				return;
			}
		}
}

/* The head of the compound page that @page is a tail of, or 0. A slab is aligned to its size. */
static uint64_t head_of(const struct ks_inference *inference, const struct ks_instance *page,
			uint32_t at)
{
	uint32_t bytes = inference->layout.page.bytes;
	uint64_t head = ks_head_page(page->gva, ks_word_at(page, at));
	uint64_t pfn = (page->gva - inference->vmemmap_gva) / bytes;

	for (uint64_t count = 2; count <= MAX_FOLIO_PAGES; count *= 2)
		if (pfn % count && head == page->gva - pfn % count * bytes)
			return head;
	return 0;
}

static enum ks_evidence is_head(struct ks_inference *inference, const struct ks_instance *page,
				uint32_t at)
{
	return ks_word_at(page, at) & 1 ? ks_decided_by(head_of(inference, page, at))
					: KS_NO_EVIDENCE;
}

/*
 * PG_uptodate is bit 3, except from Linux 4.20 to 6.5, where it is bit 2. The first of these
 * changes came with the xarray. The second moved PG_head to bit 6, which a slab never had before.
 */
static void find_flags(struct ks_inference *inference, const struct ks_instances *folios)
{
	enum { NEW_HEAD_FLAG = 1 << 6 };
	struct ks_guest_kernel *kernel = inference->kernel;
	const __auto_type at = &inference->layout.page;
	struct ks_instances slabs = ks_instances_new(inference, MAX_PAGES, at->bytes);
	uint64_t flags = 0;

	/* Tasks lie in slabs of several pages. */
	KS_VEC_FOR_EACH(task, &inference->tasks) {
		uint64_t gpa = ks_vspace_translate(&kernel->space, task->gva);

		if (task->gva != kernel->at.init_task && gpa != KS_NO_GPA)
			ks_instances_add(inference, &slabs,
					 inference->vmemmap_gva +
						 (gpa >> kernel->space.paging->page_shift) *
							 at->bytes,
					 NULL);
	}
	at->head = ks_only_offset(inference, &slabs, ks_words(0, at->bytes), is_head);
	KS_VEC_FOR_EACH(page, &slabs)
		flags = flags ?: ks_peek(inference, head_of(inference, page, at->head));

	bool is_radix_tree = inference->layout.xa_node.mark == KS_RADIX_TREE_MARK;
	uint32_t uptodate = flags & NEW_HEAD_FLAG || is_radix_tree ? 3 : 2;

	KS_VEC_FOR_EACH(folio, folios)
		if (!(ks_word_at(folio, 0) >> uptodate & 1))
			return;
	at->uptodate = flags ? uptodate : KS_BTF_ABSENT;
}

void ks_infer_page_cache(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	struct ks_instances caches =
		ks_instances_new(inference, inference->inodes.cap, CACHE_BYTES);
	struct ks_instances pages = ks_instances_new(inference, MAX_PAGES, MIN_PAGE_BYTES);
	const __auto_type no_node = layout->xa_node;
	const __auto_type at = &layout->page;

	ks_instances_follow(inference, &caches, &inference->inodes, layout->inode.cache);
	layout->cache.root = ks_only_offset(inference, &caches, ks_words(0, CACHE_BYTES), is_root);

	uint32_t slot_bits =
		ks_only_offset(inference, &caches, (struct ks_offsets){ 4, 4, 2 }, are_slot_bits);

	if (!KS_HAS_MEMBERS(slot_bits))
		return;
	layout->xa_node.shift = 0;
	layout->xa_node.slots = NODE_SLOTS;
	layout->xa_node.tags = NODE_SLOTS + (8u << slot_bits);
	KS_VEC_FOR_EACH(cache, &caches)
		if (is_root(inference, cache, layout->cache.root) == KS_CONFIRMS)
			layout->xa_node.mark = ks_word_at(cache, layout->cache.root) % 4;
	KS_VEC_FOR_EACH(cache, &caches)
		add_pages(inference, &pages, cache);
	at->cache = ks_only_offset(inference, &pages, ks_words(0, MIN_PAGE_BYTES), is_cache);
	at->index = ks_only_offset(inference, &pages, ks_words(at->cache, 16), is_index);
	if (!KS_HAS_MEMBERS(at->index)) {
		layout->xa_node = no_node;
		return;
	}
	find_array(inference, &pages);
	if (KS_HAS_MEMBERS(at->bytes))
		find_flags(inference, &pages);
}
