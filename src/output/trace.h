/* trace.h - streams slices as Chrome's trace JSON, which Perfetto opens. */
#pragma once
#include <stdio.h>

#include "base/interner.h"
#include "result/tracks.h"

/* All zeroes, with @out set, is one that has written nothing. */
struct ks_trace {
	FILE *out;
	bool begun;
	struct ks_interner texts;
	KS_VEC(char *) quoted; /* by the number of each text */
};

void ks_trace_fini(struct ks_trace *trace);

struct ks_track_sink ks_trace_sink(struct ks_trace *trace);

/* Completes the document. */
void ks_trace_end(struct ks_trace *trace);
