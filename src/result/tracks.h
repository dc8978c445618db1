/* tracks.h - a result too long to hold: slices of time on one track for each vCPU. */
#pragma once
#include "base/compiler.h"

/* Slices of one track nest, or else do not overlap. They come in no particular order. */
struct ks_slice {
	int32_t vm_pid, tid;
	const char *category, *name;
	const char *culprit; /* who caused a slice of steal time; NULL if unknown */
	uint64_t start_ns, end_ns;
};

struct ks_track {
	int32_t vm_pid, tid;
	int32_t vcpu; /* -1 if unknown */
	const char *vm;
};

/* Strings are untrusted, and borrowed for the call. Tracks are described after their slices. */
struct ks_track_sink {
	void (*slice)(void *context, const struct ks_slice *slice);
	void (*track)(void *context, const struct ks_track *track);
	void *context;
};
