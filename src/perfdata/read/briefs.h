/* briefs.h - reads samples in batches, with only those fields that a flat profile counts by. */
#pragma once
#include "perfdata/read/recording.h"

#define KS_BRIEF_BATCH 64

struct ks_brief {
	uint64_t ip, period;
	uint64_t task; /* the tid in the upper half, and the pid in the lower */
	uint32_t attr_index, cpumode;
};

static inline struct ks_brief ks_brief_of(const struct ks_event *sample)
{
	return (struct ks_brief){ sample->sample.ip, sample->sample.period,
				  ks_key_of_pair((uint32_t)sample->tid, (uint32_t)sample->pid),
				  sample->attr->index, ks_event_cpumode(sample) };
}

/*
 * Takes up to @room of the following events, for as long as they are plain samples, and returns
 * their number. 0 does not mean the end, only that ks_recording_next() must take the next event.
 */
size_t ks_recording_next_briefs(struct ks_recording *rec, struct ks_brief *briefs, size_t room);

/* Returns the whole of the latest batch's sample at @index, borrowed until the next call. */
const struct ks_event *ks_recording_whole_sample(struct ks_recording *rec, size_t index);
