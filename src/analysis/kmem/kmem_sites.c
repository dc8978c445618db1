#include "analysis/kmem/kmem_sites.h"

#include "base/text.h"
#include "machine/names/names.h"

bool ks_symbol_has_prefix(const char *symbol, const char *const *prefixes)
{
	symbol += strspn(symbol, "_");
	while (*prefixes && !ks_starts_with(symbol, *prefixes))
		prefixes++;
	return *prefixes;
}

static struct ks_kmem_site site_at(struct ks_machines *machines, const struct ks_kmem_key *key,
				   size_t frame)
{
	struct ks_kmem_site site = { .address = key->at[frame] };

	if (!site.address)
		return site;

	/* A time of 0 would mean "now", so 1 stands for "before any module load". */
	struct ks_place place = ks_host_kernel_place(machines, site.address, key->modules_ns ?: 1);
	struct ks_name name = ks_place_name(machines, place);

	site.symbol = name.symbol;
	site.offset = place.address - name.start;
	if (ks_text_compare(name.dso, machines->host->kernel.dso->name))
		site.module = name.dso;
	return site;
}

/* These prefixes cover the page allocator's wrappers in Linux 4.0 to 7, with _noprof or not. */
static bool is_wrapper(const char *symbol)
{
	static const char *const prefixes[] = {
		"alloc_pages",	    "alloc_page_interleave", "alloc_frozen_pages",
		"get_free_page",    "get_zeroed_page",	     "folio_alloc",
		"vma_alloc_folio",  "vma_alloc_zeroed_",     "filemap_alloc_folio",
		"page_cache_alloc", "try_alloc_pages",	     NULL,
	};
	/* A tracepoint adds a frame of its own if it has several listeners, or was not inlined. */
	static const char *const tracing[] = { "traceiter_", "trace_", "do_trace_", "perf_trace_",
					       NULL };

	return ks_symbol_has_prefix(symbol, prefixes) ||
	       (ks_symbol_has_prefix(symbol, tracing) && strstr(symbol, "mm_page_alloc"));
}

struct ks_kmem_site ks_kmem_site_of(struct ks_machines *machines, const struct ks_kmem_key *key)
{
	struct ks_kmem_site site = site_at(machines, key, 0);

	for (size_t i = 1; i < KS_KMEM_FRAMES && key->at[i]; i++) {
		/* Even with no name, the first frame is known to be the allocator's. */
		if (site.symbol ? !is_wrapper(site.symbol) : i > 1)
			break;
		site = site_at(machines, key, i);
	}
	return site;
}
