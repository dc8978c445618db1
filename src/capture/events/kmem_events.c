#include "capture/events/kmem_events.h"

static int add_slab_events(struct ks_event_list *events, struct ks_error *err)
{
	static const struct {
		const char *name;
		bool optional; /* Linux 6.1 dropped it */
	} wanted[] = {
		{ "kmalloc", false },	      { "kmalloc_node", true },
		{ "kfree", false },	      { "kmem_cache_alloc", false },
		{ "kmem_cache_free", false }, { "kmem_cache_alloc_node", true },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(wanted); i++)
		KS_TRY(ks_event_list_add_tracepoint(events, "kmem", wanted[i].name,
						    wanted[i].optional, err));
	return 0;
}

int ks_event_list_add_kmem(struct ks_event_list *events, bool slab, bool page, bool user_stacks,
			   struct ks_error *err)
{
	if (slab)
		KS_TRY(add_slab_events(events, err));
	if (!page)
		return 0;
	KS_TRY(ks_event_list_add_tracepoint(events, "kmem", "mm_page_alloc", false, err));

	/* This event has no call site field, so the kernel's stack has to supply the caller. */
	struct perf_event_attr *attr = &events->specs.items[events->specs.len - 1].attr;

	attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
	attr->exclude_callchain_user = !user_stacks;
	return ks_event_list_add_tracepoint(events, "kmem", "mm_page_free", false, err);
}
