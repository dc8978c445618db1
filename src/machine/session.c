#include "machine/session.h"

#include <inttypes.h>

#include "kvm/exits/salvage.h"
#include "machine/events/jit_events.h"
#include "perfdata/chunks/chunk.h"
#include "perfdata/read/aux_gaps.h"

static struct ks_session *new_session(struct ks_recording *recording,
				      const struct ks_symbol_options *options,
				      struct ks_notes *notes, bool for_host, bool for_guests)
{
	struct ks_session *session = KS_NEW(struct ks_session);

	ks_recording_split_groups(recording);
	ks_recording_join_chains(recording);
	session->recording = recording;
	session->header = ks_recording_header(recording);
	session->notes = notes;
	session->machines = ks_machines_new(session->header, options, notes);
	session->machines->folder = ks_recording_folder(recording);
	session->machines->is_live = ks_recording_is_live(recording);
	/* A live session's rings would overflow while we waited for debuginfod or for a scan. */
	if (session->machines->is_live) {
		session->machines->options.offline = true;
		session->machines->scan_deadline_ns = 0;
	}
	session->machines->written_ns = ks_recording_written_ns(recording);
	if (session->machines->written_ns)
		session->machines->recording_path = ks_recording_name(recording);
	session->machines->gathers_for_host = for_host;
	session->gathers_evidence = for_host || for_guests;
	session->scan = ks_sample_scan_new(session->machines, session->gathers_evidence);
	ks_machines_apply_header(session->machines);
	return session;
}

static bool has_all_evidence(const struct ks_session *session, bool for_ips)
{
	return (session->gathers_evidence || !for_ips) &&
	       ks_recording_is_at_end(session->recording);
}

/* Reads the whole recording through a second handle, to verify a doubtful symbol file. */
static void look_ahead(void *context, bool for_ips)
{
	struct ks_session *session = context;
	struct ks_recording *again;

	if (session->has_looked_ahead || has_all_evidence(session, for_ips))
		return;
	session->has_looked_ahead = true;
	if (ks_recording_reopen(session->recording, &again, NULL))
		return;
	/* If the first handle had to rebuild lost tracepoint formats, so must this one. */
	if (ks_header_find_tracepoint(session->header, "kvm", "kvm_exit") &&
	    !ks_header_find_tracepoint(ks_recording_header(again), "kvm", "kvm_exit"))
		ks_kvm_salvage_formats(again);
	session->ahead = new_session(again, &(struct ks_symbol_options){ 0 }, NULL, true, true);
	/* This pass exists only for the scan, so it may skip no sample. */
	while (ks_session_next(session->ahead))
		session->ahead->samples_to_skip = 0;
	ks_recording_trim(again);
	session->machines->ahead = session->ahead->machines;
}

struct ks_session *ks_session_new(struct ks_recording *recording,
				  const struct ks_symbol_options *options, struct ks_notes *notes)
{
	struct ks_session *session =
		new_session(recording, options, notes, options->kallsyms || options->vmlinux,
			    options->guestmount || options->guestkallsyms || options->guestvmlinux);

	session->machines->look_ahead = look_ahead;
	session->machines->look_ahead_context = session;
	return session;
}

void ks_session_free(struct ks_session *session)
{
	if (!session)
		return;
	ks_session_free(session->ahead);
	ks_sample_scan_free(session->scan);
	ks_machines_free(session->machines);
	ks_recording_free(session->recording);
	free(session->observers.items);
	free(session);
}

void ks_session_observe(struct ks_session *session, struct ks_observer observer)
{
	KS_VEC_PUSH(&session->observers, observer);
}

void ks_session_run(struct ks_session *session)
{
	const struct ks_observer *first = session->observers.items;
	const struct ks_event *ev;

	if (session->observers.len != 1 || ks_recording_is_live(session->recording)) {
		while ((ev = ks_session_next(session)))
			KS_VEC_FOR_EACH(observer, &session->observers)
				observer->on_event(observer->context, ev);
	} else if (first->read_all) {
		first->read_all(first->context);
	} else {
		/* Most commands have one observer, and the loop over all would cost them 3%. */
		while ((ev = ks_session_next(session)))
			first->on_event(first->context, ev);
	}
}

void ks_session_mark(struct ks_session *session, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(observer, &session->observers)
		if (observer->on_sweep)
			observer->on_sweep(observer->context, sweep);
}

static void note_damage(const struct ks_session *session, const struct ks_error *damage)
{
	const struct ks_recording_stats *stats = ks_recording_stats(session->recording);
	KS_AUTO_FREE char *where = damage->offset == KS_NO_OFFSET
					   ? ks_strdup("incomplete")
					   : ks_format("damaged at byte %" PRIu64, damage->offset);

	ks_warn(session->notes,
		"%s is %s: %s; the result covers the %" PRIu64 " samples that could be read",
		ks_recording_name(session->recording), where, damage->msg,
		stats->records[PERF_RECORD_SAMPLE] - stats->undecoded_samples);
}

static void note_aux_gaps(const struct ks_aux_gaps *gaps, struct ks_notes *notes)
{
	if (gaps->truncated)
		ks_warn(notes,
			"AUX data was lost %" PRIu64 " times, because its ring was full; record "
			"with a larger -m ,PAGES, or trace less",
			gaps->truncated);
	if (gaps->partial)
		ks_warn(notes,
			"the AUX trace has %" PRIu64 " gaps that the hardware left; some CPUs "
			"cannot trace while KVM is in use",
			gaps->partial);
	if (gaps->collided)
		ks_warn(notes,
			"the hardware dropped samples from %" PRIu64 " pieces of the AUX trace, "
			"as they came too fast; record with a higher -c",
			gaps->collided);
}

void ks_session_note_faults(const struct ks_session *session)
{
	const struct ks_recording_stats *stats = ks_recording_stats(session->recording);
	const struct ks_error *damage = ks_recording_damage(session->recording);

	if (damage)
		note_damage(session, damage);
	ks_jit_note_unfinished(session->machines);
	if (stats->lost_events)
		ks_warn(session->notes,
			"%" PRIu64 " events were lost while recording, so counts are too low; "
			"record with a larger -m",
			stats->lost_events);
	note_aux_gaps(ks_recording_aux_gaps(session->recording), session->notes);
	if (stats->records[PERF_RECORD_THROTTLE] && !session->ignores_samples)
		ks_warn(session->notes,
			"the kernel throttled sampling %" PRIu64 " times, so busy code has too few "
			"samples; record with a lower -F or a higher -c",
			stats->records[PERF_RECORD_THROTTLE]);
	if (stats->late_events && !session->was_flushed)
		ks_warn(session->notes, "%" PRIu64 " events came too late to be put in time order",
			stats->late_events);
	if (session->header->format_version > KS_FORMAT_VERSION)
		ks_warn(session->notes, "a newer kvmscope made this recording; upgrade to see all "
					"that it holds");
}
