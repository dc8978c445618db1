/*
 * watch_chunks.h - the chunks that say which of the scheduler's events a recording leaves out,
 * since they bear on no VM.
 */
#pragma once
#include "perfdata/chunks/chunk.h"

/* The CPU's switches are left out from now until a WATCHED chunk, or until one is recorded. */
struct ks_unwatched_chunk {
	int32_t cpu;
};
KS_DEFINE_CHUNK(ks_unwatched_chunk, KS_CHUNK_UNWATCHED)

/* The CPU's switches are recorded again, and it runs this task. */
struct ks_watched_chunk {
	int32_t cpu, tid;
	const char *comm;
};
KS_DEFINE_CHUNK(ks_watched_chunk, KS_CHUNK_WATCHED)

/* For how long a CPU was idle and unwatched, in the span that ends at the chunk's time. */
struct ks_unwatched_idle_chunk {
	int32_t cpu;
	uint64_t span_ns, idle_ns;
};
KS_DEFINE_CHUNK(ks_unwatched_idle_chunk, KS_CHUNK_UNWATCHED_IDLE)

/* The process has become a VMM. Until now, only some of its threads' events were recorded. */
struct ks_followed_chunk {
	int32_t pid;
};
KS_DEFINE_CHUNK(ks_followed_chunk, KS_CHUNK_FOLLOWED)
