#include "analysis/kmem/kmem_sites.h"

#include "base/text.h"
#include "machine/names.h"

/* KASLR moves a kernel by a multiple of this, or of 2 MiB. */
#define SHIFT_UNIT ((uint64_t)64 << 10)

static struct ks_place place_of(struct ks_machines *machines, uint64_t address)
{
	struct ks_origin origin = { .machine = machines->host };

	return ks_origin_locate(machines, &origin, KS_MODE_HOST_KERNEL, address).place;
}

/* The compiler names the parts of a function "NAME.cold", "NAME.part.0" and so on. */
static bool is_landmark(const struct ks_kmem_landmark *landmark, const char *symbol)
{
	size_t len = strcspn(symbol, ".");

	for (const char *const *name = landmark->functions; *name; name++)
		if (strlen(*name) == len && !strncmp(*name, symbol, len))
			return true;
	return false;
}

/* A tracepoint has a function of its own if it has several listeners, or was not inlined. */
static bool is_tracing(const char *symbol)
{
	symbol += strspn(symbol, "_");
	return ks_starts_with(symbol, "traceiter_") || ks_starts_with(symbol, "trace_") ||
	       ks_starts_with(symbol, "do_trace_") || ks_starts_with(symbol, "perf_trace_");
}

static bool find_shift(struct ks_kernel *kernel, const struct ks_kmem_landmark *landmark)
{
	KS_VEC_FOR_EACH(symbol, &kernel->symbols->table.symbols) {
		uint64_t distance = landmark->address - symbol->start;

		if (distance % SHIFT_UNIT < symbol->size && is_landmark(landmark, symbol->name)) {
			kernel->shift = distance - distance % SHIFT_UNIT;
			return true;
		}
	}
	return false;
}

static bool has_landmark(const struct ks_kernel *kernel, const struct ks_kmem_landmark *landmark)
{
	KS_VEC_FOR_EACH(symbol, &kernel->symbols->table.symbols)
		if (is_landmark(landmark, symbol->name))
			return true;
	return false;
}

/*
 * A tracepoint fires in a known function. Without a mapping record, that shows where the kernel
 * lay. With one, it tells apart two builds of a kernel, whose sizes are rounded to the same.
 */
static void check_symbols(struct ks_kmem_namer *namer)
{
	struct ks_machines *machines = namer->machines;
	struct ks_kernel *kernel = &machines->host->kernel;
	const struct ks_kmem_landmark *landmark = &namer->landmark;

	namer->checked = true;
	if (!landmark->address)
		return;

	const char *symbol = ks_place_name(machines, place_of(machines, landmark->address)).symbol;

	if (!kernel->symbols || !has_landmark(kernel, landmark) ||
	    (symbol && (is_landmark(landmark, symbol) || is_tracing(symbol))))
		return;
	/* Symbols that begin at the recorded address are from the recorded boot. */
	if (kernel->anchor_address ? !kernel->shift : find_shift(kernel, landmark))
		return;
	namer->distrusted = true;
	ks_warn(machines->notes,
		"no names for the host's kernel: %s does not fit the recorded addresses; give the "
		"kallsyms of the kernel that was recorded",
		kernel->dso->source);
}

static struct ks_kmem_site site_at(struct ks_kmem_namer *namer, uint64_t address)
{
	struct ks_kmem_site site = { .address = address };
	struct ks_place place = place_of(namer->machines, address);

	if (!namer->checked)
		check_symbols(namer);
	if (namer->distrusted || !address)
		return site;

	struct ks_name name = ks_place_name(namer->machines, place);

	site.symbol = name.symbol;
	site.offset = place.address - name.start;
	if (ks_text_compare(name.dso, namer->machines->host->kernel.dso->name))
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

struct ks_kmem_site ks_kmem_site_of(struct ks_kmem_namer *namer, const struct ks_kmem_key *key)
{
	struct ks_kmem_site site = site_at(namer, key->at[0]);

	for (size_t i = 1; i < KS_KMEM_FRAMES && key->at[i]; i++) {
		/* Even with no name, the first frame is known to be the allocator's. */
		if (site.symbol ? !is_wrapper(site.symbol) : i > 1)
			break;
		site = site_at(namer, key->at[i]);
	}
	return site;
}
