/*
 * seen_pages.h - the pages of code that were looked up since their mappings last changed. Nearly
 * every sample lies in such pages only, which is much quicker to see than to look it up.
 */
#pragma once
#include "perfdata/format/event.h"

#define KS_SEEN_PAGE_BITS 14

/* All zeroes is an empty set. */
struct ks_seen_pages {
	uint64_t keys[1 << KS_SEEN_PAGE_BITS];
	uint64_t kernel_changes, changes;
	bool by_address; /* some page holds more than one mapping */
};

/* Call this for every record that is not a sample. */
void ks_seen_pages_update(struct ks_seen_pages *seen, const struct ks_event *ev);

/* Adds the pages of @sample's address and call chain. Returns false if all were known. */
bool ks_seen_pages_add(struct ks_seen_pages *seen, const struct ks_event *sample);
