/* kmem.h - what the host's kernel allocates, from its slab and page tracepoints. */
#pragma once
#include "machine/session.h"
#include "result/result.h"

enum ks_allocator { KS_SLAB, KS_PAGE, KS_ALLOCATORS };
enum ks_kmem_view { KS_KMEM_CALLERS, KS_KMEM_ALLOCS, KS_KMEM_VIEWS };

struct ks_kmem_options {
	bool allocators[KS_ALLOCATORS]; /* at least one */
	bool views[KS_KMEM_VIEWS];
	const char *sort_keys[KS_ALLOCATORS][KS_KMEM_VIEWS]; /* "a,b"; NULL for the default */
	uint64_t max_rows[KS_KMEM_VIEWS];		     /* of each allocator */
	bool live;					     /* rows hold only what was not freed */
	bool raw_ip, by_vm;
	const struct ks_filter *filter; /* only its pids, VMs and time apply */
};

struct ks_kmem;

/* Returns the allocator to show if the user names none. */
enum ks_allocator ks_kmem_default_allocator(const struct ks_header *header);

KS_MUST_CHECK int ks_kmem_sort_keys_check(const char *keys, struct ks_error *err);

/* @session, and what @options points to, must outlive *out. */
KS_MUST_CHECK int ks_kmem_new(struct ks_session *session, const struct ks_kmem_options *options,
			      struct ks_kmem **out, struct ks_error *err);
void ks_kmem_free(struct ks_kmem *kmem);
KS_DEFINE_AUTO(ks_kmem)

/* For recordings only: call sites are named at the end, by modules that a sweep would free. */
struct ks_observer ks_kmem_observer(struct ks_kmem *kmem);

/* Call it once, after the last event. The caller owns the result. */
struct ks_result *ks_kmem_result(struct ks_kmem *kmem);
