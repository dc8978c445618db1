#include "guest/user/page_cache.h"

#include "guest/kernel/struct_page.h"

#define MAX_FOLIO_PAGES (1u << 18)

bool ks_guest_shows_page_cache(const struct ks_guest_kernel *kernel)
{
	const struct ks_guest_layout *layout = &kernel->layout;

	return kernel->vmemmap_gva && layout->page.bytes &&
	       KS_HAS_MEMBERS(layout->page.bytes, layout->page.cache, layout->page.index,
			      layout->page.head, layout->page.uptodate, layout->cache.root,
			      layout->cache.host, layout->xa_node.shift, layout->xa_node.slots,
			      layout->xa_node.tags, layout->file.cache);
}

struct folio {
	uint64_t cache_gva, index;
	bool is_uptodate;
};

static struct folio read_folio(struct ks_guest_kernel *kernel, uint64_t gva)
{
	enum { FLAGS, CACHE, INDEX, COUNT };
	const __auto_type at = &kernel->layout.page;
	uint64_t values[COUNT];

	if (!gva || !ks_vspace_members(&kernel->space, gva, (uint32_t[]){ 0, at->cache, at->index },
				       COUNT, values))
		return (struct folio){ 0 };
	return (struct folio){ values[CACHE], values[INDEX],
			       values[FLAGS] >> at->uptodate % 64 & 1 };
}

/* Returns the gpa of the page at @index of the file, or KS_NO_GPA. *@is_head is for its folio. */
static uint64_t page_in_leaf(struct ks_guest_kernel *kernel, uint64_t cache_gva, uint64_t index,
			     struct ks_xarray_leaf *leaf, bool *is_head)
{
	uint64_t gva = ks_xarray_folio(&kernel->space, &kernel->layout, cache_gva, index, leaf);
	struct folio folio = read_folio(kernel, gva);

	*is_head = folio.index == index;
	if (folio.cache_gva != cache_gva || !folio.is_uptodate ||
	    index - folio.index >= MAX_FOLIO_PAGES)
		return KS_NO_GPA;

	uint64_t pfn =
		(gva - kernel->vmemmap_gva) / kernel->layout.page.bytes + index - folio.index;

	return pfn << kernel->space.paging->page_shift;
}

static uint64_t find_page(struct ks_guest_kernel *kernel, uint64_t cache_gva, uint64_t index)
{
	return page_in_leaf(kernel, cache_gva, index, &(struct ks_xarray_leaf){ 0 }, &(bool){ 0 });
}

bool ks_page_cache_read(struct ks_guest_kernel *kernel, uint64_t cache_gva, uint64_t offset,
			void *to, size_t size, struct ks_xarray_leaf *leaf)
{
	if (!ks_guest_shows_page_cache(kernel))
		return false;

	unsigned int shift = kernel->space.paging->page_shift;
	uint64_t index = offset >> shift;
	bool is_head;
	uint64_t gpa = page_in_leaf(kernel, cache_gva, index, leaf, &is_head);

	if (gpa == KS_NO_GPA ||
	    !ks_ram_read(&kernel->ram, gpa + offset % (UINT64_C(1) << shift), to, size))
		return false;
	/* A folio's first page names its file and index itself. For the others, only the tree can.
	 */
	if (!is_head)
		leaf->cache_gva = 0;
	return page_in_leaf(kernel, cache_gva, index, leaf, &is_head) == gpa;
}

uint64_t ks_page_cache_owner(struct ks_guest_kernel *kernel, uint64_t gpa, uint64_t *offset)
{
	if (!ks_guest_shows_page_cache(kernel))
		return 0;

	const __auto_type at = &kernel->layout.page;
	unsigned int shift = kernel->space.paging->page_shift;
	uint64_t page = kernel->vmemmap_gva + (gpa >> shift) * at->bytes;
	uint64_t head = ks_head_page(page, ks_vspace_u64(&kernel->space, page + at->head));
	struct folio folio = read_folio(kernel, head);
	uint64_t index = folio.index + (page - head) / at->bytes;

	*offset = (index << shift) + gpa % (UINT64_C(1) << shift);
	/* The low bits of that pointer mark anonymous memory. */
	if (!ks_is_kernel_gva(folio.cache_gva) || folio.cache_gva & 3 ||
	    find_page(kernel, folio.cache_gva, index) != gpa >> shift << shift)
		return 0;
	return folio.cache_gva;
}
