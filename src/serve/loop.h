/* loop.h - libevent in our terms: nanoseconds, and allocation that cannot fail. */
#pragma once
#include <event2/event.h>

#include "base/alloc.h"

/* Returns @object, which libevent has just allocated. */
static inline void *ks_loop_checked(void *object)
{
	if (!object)
		ks_out_of_memory();
	return object;
}

static inline struct event *ks_loop_event(struct event_base *base, int fd, short what,
					  event_callback_fn call, void *context)
{
	return ks_loop_checked(event_new(base, fd, what, call, context));
}

static inline void ks_loop_after(struct event *event, uint64_t delay_ns)
{
	/* libevent would count from the start of this turn, however long that has taken. */
	event_base_update_cache_time(event_get_base(event));
	event_add(event, &(struct timeval){ (time_t)(delay_ns / KS_NS_PER_S),
					    (suseconds_t)(delay_ns % KS_NS_PER_S / 1000) });
}
