/* kmem_events.h - the tracepoints of the slab and page allocators on the running host. */
#pragma once
#include "capture/events/event_list.h"

/* A page allocation always has its kernel stack, and with @user_stacks its user stack too. */
KS_MUST_CHECK int ks_event_list_add_kmem(struct ks_event_list *events, bool slab, bool page,
					 bool user_stacks, struct ks_error *err);
