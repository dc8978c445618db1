/* kmem.c - turns the allocators' tracepoints into entries of their ledgers. */
#include "analysis/kmem/kmem.h"

#include "analysis/kmem/kmem_report.h"
#include "perfdata/format/numa.h"

/* These bits of common_flags mean that a tracepoint fired in a hard IRQ, a softirq or an NMI. */
#define IN_INTERRUPT (0x08 | 0x10 | 0x40)
#define MAX_ORDER 40
#define USUAL_PAGE_BYTES 4096

enum action { IGNORE, SLAB_ALLOC, SLAB_FREE, PAGE_ALLOC, PAGE_FREE };

static const struct tracepoint {
	const char *name;
	enum ks_allocator allocator;
	enum action action;
} tracepoints[] = {
	{ "kmalloc", KS_SLAB, SLAB_ALLOC },
	{ "kmem_cache_alloc", KS_SLAB, SLAB_ALLOC },
	/* Linux 6.1 dropped these two, and gave their node field to the two above. */
	{ "kmalloc_node", KS_SLAB, SLAB_ALLOC },
	{ "kmem_cache_alloc_node", KS_SLAB, SLAB_ALLOC },
	{ "kfree", KS_SLAB, SLAB_FREE },
	{ "kmem_cache_free", KS_SLAB, SLAB_FREE },
	{ "mm_page_alloc", KS_PAGE, PAGE_ALLOC },
	{ "mm_page_free", KS_PAGE, PAGE_FREE },
};

/* How to read the samples of one event. */
struct decoder {
	enum action action;
	struct ks_field address, call_site, requested, allocated, node, context;
	struct ks_field order, gfp_flags, migrate_type;
	uint64_t no_page; /* the address of a failed request for pages */
};

struct ks_kmem {
	struct ks_session *session;
	const struct ks_kernel *host;
	struct ks_kmem_stats stats;
	KS_VEC(struct decoder) decoders; /* by the event's index */
	struct ks_ints cpu_nodes;
	uint64_t page_bytes;
};

static bool has_action(const struct ks_header *header, enum action action)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(tracepoints); i++)
		if (tracepoints[i].action == action &&
		    ks_header_find_tracepoint(header, "kmem", tracepoints[i].name))
			return true;
	return false;
}

enum ks_allocator ks_kmem_default_allocator(const struct ks_header *header)
{
	return !has_action(header, SLAB_ALLOC) && has_action(header, PAGE_ALLOC) ? KS_PAGE
										 : KS_SLAB;
}

static const struct tracepoint *find_tracepoint(const struct ks_tracepoint *format)
{
	for (size_t i = 0; format && i < KS_ARRAY_LEN(tracepoints); i++)
		if (!strcmp(format->system, "kmem") && !strcmp(format->name, tracepoints[i].name))
			return &tracepoints[i];
	return NULL;
}

static void find_fields(struct decoder *decoder, const struct ks_tracepoint *format, bool of_pages)
{
	decoder->address = ks_tracepoint_field(format, of_pages ? "pfn" : "ptr");
	if (of_pages && decoder->address.size)
		decoder->no_page = decoder->address.size == 4 ? UINT32_MAX : UINT64_MAX;
	else if (of_pages) /* before Linux 4.1 */
		decoder->address = ks_tracepoint_field(format, "page");
	decoder->call_site = ks_tracepoint_field(format, "call_site");
	decoder->requested = ks_tracepoint_field(format, "bytes_req");
	decoder->allocated = ks_tracepoint_field(format, "bytes_alloc");
	decoder->node = ks_tracepoint_field(format, "node");
	decoder->context = ks_tracepoint_field(format, "common_flags");
	decoder->order = ks_tracepoint_field(format, "order");
	decoder->gfp_flags = ks_tracepoint_field(format, "gfp_flags");
	decoder->migrate_type = ks_tracepoint_field(format, "migratetype");
}

static bool has_needed_fields(const struct decoder *decoder)
{
	if (decoder->action == SLAB_ALLOC)
		return decoder->address.size && decoder->call_site.size &&
		       decoder->requested.size && decoder->allocated.size;
	return decoder->address.size && (decoder->action == SLAB_FREE || decoder->order.size);
}

static struct decoder make_decoder(struct ks_kmem *kmem, const struct ks_attr *attr)
{
	const struct tracepoint *known = find_tracepoint(attr->tracepoint);
	struct decoder decoder = { .action = IGNORE };

	if (!known || attr->from_guest || !kmem->stats.options.allocators[known->allocator])
		return decoder;
	decoder.action = known->action;
	find_fields(&decoder, attr->tracepoint, known->allocator == KS_PAGE);
	if (!has_needed_fields(&decoder)) {
		ks_warn(kmem->session->notes,
			"%s is left out, because kvmscope does not know its fields", attr->name);
		decoder.action = IGNORE;
	}
	if (decoder.action == PAGE_ALLOC && !kmem->stats.gfp_names.list.len)
		ks_flag_names_parse(&kmem->stats.gfp_names, attr->tracepoint->print_format,
				    "gfp_flags");
	if (decoder.action == PAGE_ALLOC && !(attr->perf.sample_type & PERF_SAMPLE_CALLCHAIN))
		ks_warn(kmem->session->notes, "pages were recorded without call chains, so they "
					      "have no call sites; use `kmem record --page`");
	return decoder;
}

/* A pipe can describe more events at any time. */
static KS_NOINLINE void make_decoders(struct ks_kmem *kmem)
{
	const struct ks_attrs *attrs = &kmem->session->header->attrs;

	while (kmem->decoders.len < attrs->list.len)
		KS_VEC_PUSH(&kmem->decoders,
			    make_decoder(kmem, attrs->list.items[kmem->decoders.len]));
}

static int check_events(const struct ks_session *session, const char *allocator,
			enum action allocates, enum action frees, struct ks_error *err)
{
	if (!has_action(session->header, allocates))
		return ks_fail(err, -ENODATA,
			       "%s holds no %s allocations; record them with `kvmscope kmem record "
			       "--%s`",
			       ks_recording_name(session->recording), allocator, allocator);
	if (!has_action(session->header, frees))
		ks_warn(session->notes,
			"no %s frees were recorded, so every allocation appears to be still in use",
			allocator);
	return 0;
}

int ks_kmem_new(struct ks_session *session, const struct ks_kmem_options *options,
		struct ks_kmem **out, struct ks_error *err)
{
	if (options->allocators[KS_SLAB])
		KS_TRY(check_events(session, "slab", SLAB_ALLOC, SLAB_FREE, err));
	if (options->allocators[KS_PAGE])
		KS_TRY(check_events(session, "page", PAGE_ALLOC, PAGE_FREE, err));

	struct ks_kmem *kmem = KS_NEW(struct ks_kmem);

	kmem->session = session;
	kmem->host = &session->machines->host->kernel;
	kmem->stats.options = *options;
	kmem->stats.owners.machines = session->machines;
	kmem->stats.by_owner = options->by_vm || ks_filter_selects_threads(options->filter);
	kmem->page_bytes = session->header->tracepoints.page_size ?: USUAL_PAGE_BYTES;
	ks_numa_nodes_of_cpus(session->header, &kmem->cpu_nodes);
	*out = kmem;
	return 0;
}

void ks_kmem_free(struct ks_kmem *kmem)
{
	if (!kmem)
		return;
	for (size_t i = 0; i < KS_ALLOCATORS; i++)
		ks_kmem_ledger_fini(&kmem->stats.ledgers[i]);
	ks_kmem_owners_fini(&kmem->stats.owners);
	ks_flag_names_fini(&kmem->stats.gfp_names);
	ks_ints_fini(&kmem->cpu_nodes);
	free(kmem->decoders.items);
	free(kmem);
}

/* An interrupt's allocations are not charged to the task that it interrupted. */
static inline struct ks_kmem_owner *owner_of(struct ks_kmem *kmem, const struct decoder *decoder,
					     const struct ks_hit *hit)
{
	if (!kmem->stats.by_owner || ks_field_u64(&decoder->context, hit->raw) & IN_INTERRUPT)
		return &kmem->stats.owners.unattributed;
	return ks_kmem_owners_get(&kmem->stats.owners, hit);
}

static KS_NOINLINE struct ks_kmem_tally *
tally_address(struct ks_kmem_ledger *ledger, const struct ks_kmem_tally *caller, uint64_t address)
{
	struct ks_kmem_key key = caller->key;

	memset(key.at, 0, sizeof(key.at));
	key.at[0] = address;
	key.modules_ns = 0;
	return ks_kmem_tallies_get(&ledger->addresses, &key);
}

static KS_NOINLINE struct ks_kmem_tally *add_slab_site(struct ks_kmem_ledger *ledger,
						       struct ks_kmem_owner *owner, uint64_t site,
						       uint64_t modules_ns)
{
	struct ks_kmem_key key = { .owner = owner, .modules_ns = modules_ns, .at = { site } };
	struct ks_kmem_tally *tally = ks_kmem_tallies_get(&ledger->callers, &key);

	ks_map_put(&owner->slab_sites, site, tally);
	return tally;
}

static void count_node(const struct ks_kmem *kmem, struct ks_kmem_counts *counts, int64_t node,
		       int32_t cpu)
{
	int32_t home = (uint32_t)cpu < kmem->cpu_nodes.len ? kmem->cpu_nodes.items[cpu] : -1;

	counts->unknown_node += home < 0;
	counts->cross_node += home >= 0 && home != node;
}

static void allocate_slab(struct ks_kmem *kmem, const struct decoder *decoder,
			  const struct ks_hit *hit)
{
	struct ks_kmem_ledger *ledger = &kmem->stats.ledgers[KS_SLAB];
	struct ks_kmem_owner *owner = owner_of(kmem, decoder, hit);
	struct ks_span raw = hit->raw;
	uint64_t address = ks_field_u64(&decoder->address, raw);
	uint64_t site = ks_field_u64(&decoder->call_site, raw);
	int64_t node = decoder->node.size ? ks_field_s64(&decoder->node, raw) : -1;
	struct ks_kmem_tally *caller = ks_map_get(&owner->slab_sites, site);

	if (KS_UNLIKELY(!caller || caller->key.modules_ns != kmem->host->last_load_ns))
		caller = add_slab_site(ledger, owner, site, kmem->host->last_load_ns);

	struct ks_kmem_allocation allocation = {
		.caller = caller,
		.requested = ks_field_u64(&decoder->requested, raw),
		.allocated = ks_field_u64(&decoder->allocated, raw),
		.cpu = hit->cpu,
	};

	if (node >= 0)
		count_node(kmem, &allocation.caller->counts, node, hit->cpu);
	if (kmem->stats.options.views[KS_KMEM_ALLOCS] && address)
		allocation.by_address = tally_address(ledger, allocation.caller, address);
	if (KS_LIKELY(address))
		ks_kmem_ledger_allocate(ledger, address, &allocation);
	else
		ks_kmem_ledger_fail(&allocation);
}

static void take_kernel_frames(const struct ks_event *ev, struct ks_kmem_key *key)
{
	struct ks_span chain = ev->sample.callchain;
	size_t count = 0;

	for (size_t at = 0; at < chain.len && count < KS_KMEM_FRAMES; at += 8) {
		uint64_t ip = ks_load_u64(chain.data + at, ev->swap);

		if (!ip || ip == (uint64_t)PERF_CONTEXT_USER)
			break;
		if (ip < (uint64_t)PERF_CONTEXT_MAX)
			key->at[count++] = ip;
	}
}

static uint32_t order_of(const struct decoder *decoder, const struct ks_hit *hit)
{
	uint64_t order = ks_field_u64(&decoder->order, hit->raw);

	return (uint32_t)KS_MIN(order, MAX_ORDER);
}

static void allocate_pages(struct ks_kmem *kmem, const struct decoder *decoder,
			   const struct ks_hit *hit, const struct ks_event *with_chain)
{
	struct ks_kmem_ledger *ledger = &kmem->stats.ledgers[KS_PAGE];
	uint64_t page = ks_field_u64(&decoder->address, hit->raw);
	struct ks_kmem_key key = {
		.owner = owner_of(kmem, decoder, hit),
		.modules_ns = kmem->host->last_load_ns,
		.gfp_flags = ks_field_u64(&decoder->gfp_flags, hit->raw),
		.order = order_of(decoder, hit),
		.migrate_type = (uint32_t)ks_field_u64(&decoder->migrate_type, hit->raw),
	};

	if (with_chain)
		take_kernel_frames(with_chain, &key);

	struct ks_kmem_allocation allocation = {
		.caller = ks_kmem_tallies_get(&ledger->callers, &key),
		.requested = kmem->page_bytes << key.order,
		.allocated = kmem->page_bytes << key.order,
		.cpu = hit->cpu,
	};

	if (page == decoder->no_page) {
		ks_kmem_ledger_fail(&allocation);
		return;
	}
	if (kmem->stats.options.views[KS_KMEM_ALLOCS])
		allocation.by_address = tally_address(ledger, allocation.caller, page);
	ks_kmem_ledger_allocate(ledger, page, &allocation);
}

static void free_pages(struct ks_kmem *kmem, const struct decoder *decoder,
		       const struct ks_hit *hit)
{
	struct ks_kmem_ledger *ledger = &kmem->stats.ledgers[KS_PAGE];
	uint64_t bytes = kmem->page_bytes << order_of(decoder, hit);

	if (ks_kmem_ledger_release(ledger, ks_field_u64(&decoder->address, hit->raw), bytes,
				   hit->cpu))
		return;

	struct ks_kmem_key key = { .owner = owner_of(kmem, decoder, hit) };
	struct ks_kmem_tally *tally = ks_kmem_tallies_get(&ledger->callers, &key);

	ks_kmem_amount_add(&tally->counts.outcomes[KS_KMEM_UNMATCHED],
			   (struct ks_kmem_amount){ 1, bytes, bytes });
}

static inline void free_slab(struct ks_kmem *kmem, const struct decoder *decoder,
			     const struct ks_hit *hit)
{
	uint64_t address = ks_field_u64(&decoder->address, hit->raw);

	/* Most calls of kfree() are with NULL. */
	if (address)
		ks_kmem_ledger_release(&kmem->stats.ledgers[KS_SLAB], address, UINT64_MAX,
				       hit->cpu);
}

/* @with_chain is the whole sample, or NULL if that has no call chain. */
static KS_ALWAYS_INLINE void add_hit(struct ks_kmem *kmem, const struct ks_hit *hit,
				     const struct ks_event *with_chain)
{
	if (!ks_filter_takes_time(kmem->stats.options.filter, hit->time_ns))
		return;
	if (KS_UNLIKELY(hit->attr_index >= kmem->decoders.len))
		make_decoders(kmem);

	const struct decoder *decoder = &kmem->decoders.items[hit->attr_index];

	if (decoder->action == SLAB_FREE)
		free_slab(kmem, decoder, hit);
	else if (decoder->action == SLAB_ALLOC)
		allocate_slab(kmem, decoder, hit);
	else if (decoder->action == PAGE_ALLOC)
		allocate_pages(kmem, decoder, hit, with_chain);
	else if (decoder->action == PAGE_FREE)
		free_pages(kmem, decoder, hit);
}

static void on_event(void *kmem, const struct ks_event *ev)
{
	if (ev->type != PERF_RECORD_SAMPLE)
		return;

	struct ks_hit hit = ks_hit_of(ev);

	add_hit(kmem, &hit, ev);
}

static void read_all(void *context)
{
	struct ks_kmem *kmem = context;
	struct ks_session *session = kmem->session;
	const struct ks_hit *hits;

	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		on_event(kmem, ev);
		/* Checking a symbol file against the recording needs whole samples. */
		if (session->scan)
			continue;
		for (size_t count; (count = ks_recording_next_hits(session->recording, &hits));)
			for (const struct ks_hit *hit = hits; hit < hits + count; hit++)
				add_hit(kmem, hit, NULL);
	}
}

struct ks_observer ks_kmem_observer(struct ks_kmem *kmem)
{
	return (struct ks_observer){ on_event, .context = kmem, .read_all = read_all };
}

struct ks_result *ks_kmem_result(struct ks_kmem *kmem)
{
	return ks_kmem_report(&kmem->stats, kmem->session->header,
			      ks_recording_stats(kmem->session->recording)->lost_events);
}
