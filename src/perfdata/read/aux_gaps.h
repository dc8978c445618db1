/* aux_gaps.h - what a recording's AUX records tell of the holes in its hardware trace. */
#pragma once
#include "perfdata/read/recording.h"

/* Each counts the records so far that have one flag. */
struct ks_aux_gaps {
	uint64_t truncated; /* the ring was full */
	uint64_t partial;   /* the hardware left something out, as some do while KVM is in use */
	uint64_t collided;  /* a sample was due while the one before was still being taken */
};

const struct ks_aux_gaps *ks_recording_aux_gaps(const struct ks_recording *rec);

/* This is for the end of reading. */
static inline bool ks_recording_has_aux_trace(const struct ks_recording *rec)
{
	return ks_recording_stats(rec)->records[KS_RECORD_AUXTRACE];
}

#define KS_AUX_IS_NOT_DECODED                                                                      \
	"the recording holds an AUX trace, which is left out; decode it with `perf script "        \
	"--itrace`"
