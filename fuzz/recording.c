/* The perf.data reader in each of its orders, the header in words, and the machines. */
#include "fuzz.h"

#include "machine/model/origin.h"
#include "machine/names/sample_stack.h"
#include "machine/session.h"
#include "machine/sweep.h"
#include "perfdata/format/describe.h"

static void look_at_sample(struct ks_session *session, const struct ks_event *ev)
{
	struct ks_origin origin;
	struct ks_frame frames[64];

	fuzz_touch(ev->sample.raw.data, ev->sample.raw.len);
	fuzz_touch(ev->sample.rest.data, ev->sample.rest.len);
	ks_origin_of_sample(session->machines, ev, &origin);
	ks_sample_stack(session->machines, &origin, ev, frames, KS_ARRAY_LEN(frames), NULL);
}

static void sweep_after(struct ks_session *session, const struct ks_event *ev)
{
	if (ev->type == PERF_RECORD_EXIT || ev->type == KS_RECORD_FINISHED_ROUND) {
		struct ks_sweep sweep = ks_sweep_begin(session->machines);

		ks_sweep_finish(&sweep);
	}
}

static void take_hits(struct ks_session *session)
{
	const struct ks_hit *hits;

	for (size_t count = ks_recording_next_hits(session->recording, &hits); count--;)
		fuzz_touch(hits[count].raw.data, hits[count].raw.len);
}

static void read_all(struct ks_span input, enum ks_read_order order, bool takes_hits, bool is_live)
{
	struct ks_recording *recording;
	struct ks_error err;

	if (ks_recording_open_memory(input, order, &recording, &err))
		return;

	KS_SCOPED(ks_notes) notes = { 0 };
	KS_SCOPED(ks_header_lines) lines = { 0 };
	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ 0 }, &notes);

	session->machines->is_live = is_live;
	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		fuzz_touch(ev->record.data, ev->record.len);
		if (ev->type == PERF_RECORD_SAMPLE)
			look_at_sample(session, ev);
		if (is_live)
			sweep_after(session, ev);
		if (takes_hits)
			take_hits(session);
	}
	ks_header_describe(session->header, true, &lines);
	ks_session_note_faults(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const enum ks_read_order orders[] = { KS_TIME_ORDER, KS_TIME_ORDER, KS_FILE_ORDER,
						     KS_TIME_ORDER_WHOLE };

	read_all((struct ks_span){ data, size }, orders[size % KS_ARRAY_LEN(orders)], size & 8,
		 size & 16);
	return 0;
}
