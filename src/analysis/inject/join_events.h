/*
 * join_events.h - the events of a joined recording: the host's, then the guest's. Each of the
 * guest's gets a fresh id for each vCPU. perf finds a record's event by an id at a fixed place,
 * so all of them get PERF_SAMPLE_IDENTIFIER.
 */
#pragma once
#include "analysis/inject/join_survey.h"
#include "perfdata/write/rewriter.h"

struct ks_join_events {
	const struct ks_attrs *attrs; /* borrowed from the rewriter */
	size_t host_count;
};

/* Fills @events, and gives @rewriter the new events and the features that describe them. */
KS_MUST_CHECK int ks_join_events_make(struct ks_join_events *events, const struct ks_header *host,
				      const struct ks_header *guest, size_t vcpu_count,
				      struct ks_rewriter *rewriter, struct ks_error *err);

/* Returns the joined event, with ids in vCPU order, or NULL if @in_guest was described late. */
static inline const struct ks_attr *ks_join_event_of(const struct ks_join_events *events,
						     const struct ks_attr *in_guest)
{
	size_t index = events->host_count + in_guest->index;

	return index < events->attrs->list.len ? events->attrs->list.items[index] : NULL;
}

/* Appends the ID_INDEX records that tie the guest's ids to its VM and vCPUs. */
void ks_join_events_index(const struct ks_join_events *events, const struct ks_join_survey *survey,
			  int32_t pid, struct ks_buf *out);
