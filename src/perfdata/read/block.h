/* block.h - a buffer of whole records, and the index that orders them. Private to read/. */
#pragma once
#include "base/vec.h"

#define KS_BLOCK_BYTES ((size_t)1 << 20)

/* An entry has one of these in place of an attr's index if it belongs to no event. */
enum { KS_ENTRY_NO_ATTR = 0xffff, KS_ENTRY_PAYLOAD = 0xfffe };

struct ks_entry {
	uint64_t time_ns; /* the sort key; 0 puts it before all that is still held */
	uint32_t offset;
	uint16_t attr, size;
};

/* A run is a sequence of entries in time order. It starts where the run before it ends. */
struct ks_run {
	uint32_t end;
	bool ends_round; /* its last entry is a FINISHED_ROUND */
	uint64_t max_time_ns;
};

struct ks_block {
	uint8_t *data; /* KS_BLOCK_BYTES */
	size_t len;
	struct ks_entry *entries; /* with room for one for every 8 bytes, and one more */
	uint32_t entry_count;
	KS_VEC(struct ks_run) runs;
	KS_VEC(uint32_t) descriptions; /* the entries that update the header, and payloads */
	bool has_sample;
	uint64_t max_time_ns;

	uint64_t offset; /* of data[0] in its file; approximate if @inflated */
	bool inflated;
	uint64_t bytes_read; /* from all the recording's files, when the block was filled */

	size_t live_runs;      /* not yet merged to their end */
	struct ks_block *next; /* in whichever list holds it */
};
