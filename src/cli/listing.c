#include "cli/listing.h"

#include <stdio.h>
#include <unistd.h>

#include "analysis/records/preamble.h"
#include "analysis/records/record_text.h"
#include "output/text.h"

#define OUTPUT_BUFFER_BYTES (64 << 10)

/* Writes @text to standard output and empties it. Returns false if nobody reads any more. */
static bool write_out(struct ks_buf *text)
{
	size_t len = text->len;

	text->len = 0;
	return !len || fwrite_unlocked(text->items, 1, len, stdout) == len;
}

void ks_listing_events(struct ks_session *session, const struct ks_filter *filter,
		       const struct ks_script_options *options)
{
	KS_AUTO(ks_script) script = ks_script_new(session, filter, options);
	KS_SCOPED(ks_buf) text = { 0 };
	/* A recording that comes through a pipe may be live, so its lines are passed on at once. */
	size_t batch = ks_recording_is_pipe(session->recording) ? 0 : OUTPUT_BUFFER_BYTES;

	/* A progress bar would garble the lines on a terminal, where a pipe too mostly leads. */
	if (isatty(STDOUT_FILENO) || lseek(STDOUT_FILENO, 0, SEEK_CUR) < 0)
		ks_recording_watch(session->recording, NULL);
	for (const struct ks_event *ev; (ev = ks_session_next(session));) {
		ks_script_add(script, ev, &text);
		if (text.len > batch && !write_out(&text))
			return;
	}
	while (write_out(&text) && ks_script_drain(script, &text))
		;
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
		if (!write_out(&text))
			break;
	}
	return ks_cli_end_session(session);
}
