#include "machine/session.h"

#include <inttypes.h>

#include "perfdata/chunk.h"

struct ks_session *ks_session_new(struct ks_recording *recording,
				  const struct ks_symbol_options *options, struct ks_notes *notes)
{
	struct ks_session *session = KS_NEW(struct ks_session);

	ks_recording_split_groups(recording);
	ks_recording_join_chains(recording);
	session->recording = recording;
	session->header = ks_recording_header(recording);
	session->notes = notes;
	session->machines = ks_machines_new(session->header, options, notes);
	session->machines->folder = ks_recording_folder(recording);
	/* The rings would overflow while we waited for a server. */
	session->machines->options.offline |= ks_recording_is_live(recording);
	ks_machines_apply_header(session->machines);
	return session;
}

void ks_session_free(struct ks_session *session)
{
	if (!session)
		return;
	ks_machines_free(session->machines);
	ks_recording_free(session->recording);
	free(session);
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

void ks_session_note_faults(const struct ks_session *session)
{
	const struct ks_recording_stats *stats = ks_recording_stats(session->recording);
	const struct ks_error *damage = ks_recording_damage(session->recording);

	if (damage)
		note_damage(session, damage);
	if (stats->lost_events)
		ks_warn(session->notes,
			"%" PRIu64 " events were lost while recording, so counts are too low; "
			"record with a larger -m",
			stats->lost_events);
	if (stats->records[PERF_RECORD_THROTTLE])
		ks_warn(session->notes,
			"the kernel throttled sampling %" PRIu64 " times, so busy code has too few "
			"samples; record with a lower -F or a higher -c",
			stats->records[PERF_RECORD_THROTTLE]);
	if (stats->late_events)
		ks_warn(session->notes, "%" PRIu64 " events came too late to be put in time order",
			stats->late_events);
	if (session->header->format_version > KS_FORMAT_VERSION)
		ks_warn(session->notes, "a newer kvmscope made this recording; upgrade to see all "
					"that it holds");
}
