#include "cli/listing.h"

#include <stdio.h>

#include "analysis/records/preamble.h"
#include "analysis/records/record_text.h"
#include "output/text.h"

bool ks_listing_write(struct ks_buf *text)
{
	size_t len = text->len;

	text->len = 0;
	return !len || fwrite_unlocked(text->items, 1, len, stdout) == len;
}

int ks_listing_finish(const struct ks_session *session)
{
	ks_session_note_faults(session);
	return ks_recording_damage(session->recording) ? KS_EXIT_DAMAGED : KS_EXIT_OK;
}

void ks_listing_header(const struct ks_header *header)
{
	KS_AUTO(ks_result) result = ks_result_new();

	ks_preamble_header(ks_result_top(result), header, false);
	ks_render_text(stdout, result, &(struct ks_text_style){ 0 });
}

int ks_listing_dump(struct ks_cli *cli, const char *path, bool with_header, struct ks_error *err)
{
	struct ks_recording *recording;

	KS_TRY(ks_recording_open(path, KS_FILE_ORDER, &recording, err));

	KS_AUTO(ks_session)
	session = ks_session_new(recording, &(struct ks_symbol_options){ 0 }, &cli->notes);
	KS_SCOPED(ks_buf) text = { 0 };

	if (with_header)
		ks_listing_header(session->header);
	for (const struct ks_event *ev; (ev = ks_recording_next(recording));) {
		if (ev->type != KS_RECORD_PAYLOAD)
			ks_record_dump(&text, ev, ks_recording_offset(recording));
		if (!ks_listing_write(&text))
			break;
	}
	return ks_listing_finish(session);
}
