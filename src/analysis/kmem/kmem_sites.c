#include "analysis/kmem/kmem_sites.h"

#include "base/text.h"
#include "machine/names/names.h"

/* A tracepoint has a function of its own if it has several listeners, or was not inlined. */
static bool is_tracing(const char *symbol)
{
	symbol += strspn(symbol, "_");
	return ks_starts_with(symbol, "traceiter_") || ks_starts_with(symbol, "trace_") ||
	       ks_starts_with(symbol, "do_trace_") || ks_starts_with(symbol, "perf_trace_");
}

static struct ks_kmem_site site_at(struct ks_machines *machines, const struct ks_kmem_key *key,
				   size_t frame)
{
	struct ks_kmem_site site = { .address = key->at[frame] };

	if (!site.address)
		return site;

	/* A time of 0 would stand for now. */
	struct ks_place place = ks_host_kernel_place(machines, site.address, key->modules_ns ?: 1);
	struct ks_name name = ks_place_name(machines, place);

	site.symbol = name.symbol;
	site.offset = place.address - name.start;
	if (ks_text_compare(name.dso, machines->host->kernel.dso->name))
		site.module = name.dso;
	return site;
}

/* The names have changed often; these cover Linux 4.0 to 7, with any suffix such as _noprof. */
static bool is_wrapper(const char *symbol)
{
	static const char *const prefixes[] = {
		"alloc_pages",	    "alloc_page_interleave", "alloc_frozen_pages",
		"get_free_page",    "get_zeroed_page",	     "folio_alloc",
		"vma_alloc_folio",  "vma_alloc_zeroed_",     "filemap_alloc_folio",
		"page_cache_alloc", "try_alloc_pages",
	};

	symbol += strspn(symbol, "_");
	for (size_t i = 0; i < KS_ARRAY_LEN(prefixes); i++)
		if (ks_starts_with(symbol, prefixes[i]))
			return true;
	return is_tracing(symbol) && strstr(symbol, "mm_page_alloc");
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
