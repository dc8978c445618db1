/* session.h - a recording together with the machines that it describes. Analyses read from one. */
#pragma once
#include "machine/events/sample_scan.h"
#include "machine/events/sideband.h"
#include "machine/model/filter.h"
#include "machine/names/names.h"
#include "machine/observer.h"
#include "perfdata/read/recording.h"

struct ks_session {
	struct ks_recording *recording;
	const struct ks_header *header;
	struct ks_machines *machines;
	struct ks_notes *notes;
	KS_VEC(struct ks_observer) observers;

	struct ks_sample_scan *scan;  /* NULL unless it needs to see samples */
	unsigned int samples_to_skip; /* before the scan gets the next one */
	/* The user gave a symbol file to verify, so no sample may bypass ks_session_next(). */
	bool gathers_evidence;
	/* Its stream was flushed to end a file, so an event that came late began the next file. */
	bool was_flushed;
	bool ignores_samples; /* its result comes from chunks, which no throttling thins out */
	bool has_looked_ahead;
	struct ks_session *ahead; /* the same recording, read to its end */
};

/* Takes over @recording. @notes and the strings of @options must outlive the session. */
struct ks_session *ks_session_new(struct ks_recording *recording,
				  const struct ks_symbol_options *options, struct ks_notes *notes);
void ks_session_free(struct ks_session *session);
KS_DEFINE_AUTO(ks_session)

/* Applies the user's symbol files to the VMs that @filter selects. Its lists are borrowed. */
static inline void ks_session_choose_vms(struct ks_session *session, const struct ks_filter *filter)
{
	session->machines->chosen_pids = filter->pids;
	session->machines->chosen_vms = filter->vms;
}

/* Works like ks_recording_next(), but applies each event to the machines first. */
static inline const struct ks_event *ks_session_next(struct ks_session *session)
{
	const struct ks_event *ev = ks_recording_next(session->recording);

	if (KS_UNLIKELY(ev && ev->type != PERF_RECORD_SAMPLE))
		ks_machines_apply(session->machines, ev);
	else if (session->scan && ev && !session->samples_to_skip--)
		session->samples_to_skip = ks_sample_scan_add(session->scan, ev);
	return ev;
}

/* Observers are called in the order of adding. Each must live until the last run or sweep. */
void ks_session_observe(struct ks_session *session, struct ks_observer observer);

/* Gives the observers the rest of a recording, or all that a live stream has ready. */
void ks_session_run(struct ks_session *session);

/* Lets every observer mark what it still points to. Call it before ks_sweep_finish(). */
void ks_session_mark(struct ks_session *session, struct ks_sweep *sweep);

/* After the last event, warns of damage, and of events that were lost or out of order. */
void ks_session_note_faults(const struct ks_session *session);
