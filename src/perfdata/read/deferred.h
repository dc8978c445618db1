/*
 * deferred.h - joins samples with their user call chains, which from Linux 6.19 on can follow in a
 * record of their own, when the thread leaves the kernel. Private to read/. All zeroes is empty.
 */
#pragma once
#include "perfdata/format/event.h"

struct ks_held_samples {
	struct ks_held_sample **items;
	size_t len, cap;
};

struct ks_deferred {
	struct ks_map by_tid; /* to struct ks_held_samples */
	size_t held_bytes;
	struct ks_held_samples ready;
	size_t yielded; /* of @ready */
};

void ks_deferred_fini(struct ks_deferred *deferred);

/* Returns true if it has kept a copy of @ev, which the caller then must not yield. */
bool ks_deferred_take(struct ks_deferred *deferred, const struct ks_event *ev);

/* Releases the samples that still wait, without user frames. Returns whether there were any. */
bool ks_deferred_flush(struct ks_deferred *deferred);

/* Returns the next released sample, valid until the next call, or NULL. */
const struct ks_event *ks_deferred_next(struct ks_deferred *deferred);
