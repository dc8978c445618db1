/* slices.h - cuts each vCPU's time into slices for a trace: guest runs, exits and waits. */
#pragma once
#include "machine/model/filter.h"
#include "machine/session.h"
#include "result/tracks.h"

struct ks_slices;

/* Fails if the recording has no exits. @session and @filter must outlive *out. */
KS_MUST_CHECK int ks_slices_new(struct ks_session *session, const struct ks_filter *filter,
				struct ks_track_sink sink, struct ks_slices **out,
				struct ks_error *err);
void ks_slices_free(struct ks_slices *slices);
KS_DEFINE_AUTO(ks_slices)

/* Call this for every event of the session. */
void ks_slices_add(struct ks_slices *slices, const struct ks_event *ev);
void ks_slices_finish(struct ks_slices *slices);
