/* recording_state.h - what opening and reading a recording share. Private to read/. */
#pragma once
#include "perfdata/read/aux_gaps.h"
#include "perfdata/read/container.h"
#include "perfdata/read/counters.h"
#include "perfdata/read/deferred.h"
#include "perfdata/read/order.h"
#include "perfdata/read/readahead.h"
#include "perfdata/read/recording.h"

#define KS_PICK_BATCH 512
#define KS_HIT_BATCH 32
#define KS_PREFETCH_DISTANCE 32

struct ks_recording {
	size_t next_pick, pick_count;
	size_t plain_end;   /* @pick_count, or 0 while something else is to be yielded first */
	size_t first_brief; /* the pick that the latest batch of briefs began with */
	struct ks_event event;
	struct ks_pick picks[KS_PICK_BATCH + KS_PREFETCH_DISTANCE];
	struct ks_hit hits[KS_HIT_BATCH];
	enum ks_read_order read_order;
	bool at_end, is_live, splits_groups, joins_chains, may_have_pending;
	struct ks_splitter splitter;
	struct ks_deferred deferred;

	struct ks_header header;
	struct ks_recording_stats stats;
	uint64_t lost_in_rings, lost_by_event, lost_in_hardware;
	struct ks_aux_gaps aux_gaps;
	struct ks_error damage;
	struct ks_buf tracing_data;
	uint64_t tracing_data_left;

	char *name, *folder;
	struct ks_source whole; /* the file from its start, if it is seekable */
	struct ks_container container;
	struct ks_ints fds;
	struct ks_scanner *scanner;
	struct ks_readahead *ahead;
	struct ks_order order;
	const struct ks_block *first_samples; /* until reading begins; may be NULL */

	ks_watch_fn *watch;
	uint64_t watched_since_ns, watched_last_ns;
};

/* Passes the next block to the merge, and returns it. Returns NULL if there is none now. */
const struct ks_block *ks_recording_load_block(struct ks_recording *rec);
