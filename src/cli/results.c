#include "cli/results.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "output/csv.h"
#include "output/json.h"
#include "output/text.h"
#include "perfdata/format/clocks.h"
#include "tui/tui.h"

int ks_cli_end_session(const struct ks_session *session)
{
	ks_session_note_faults(session);
	return ks_recording_damage(session->recording) ? KS_EXIT_DAMAGED : KS_EXIT_OK;
}

static bool wants_colour(void)
{
	const char *no_color = getenv("NO_COLOR"), *term = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(no_color && *no_color) && term &&
	       strcmp(term, "dumb") != 0;
}

static struct ks_text_style text_style(void)
{
	struct winsize size;

	return (struct ks_text_style){ wants_colour(),
				       ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) ? 0 : size.ws_col };
}

/* Where the result has perf's layout, any line that is no row has to be a comment. */
static void add_start_time(struct ks_result *result, const struct ks_header *header)
{
	KS_AUTO_FREE char *shown = ks_recording_start_text(header, KS_TIME_FOR_PEOPLE);
	KS_AUTO_FREE char *start = ks_recording_start_text(header, KS_TIME_FOR_SCRIPTS);
	struct ks_strings *lines = &ks_result_top(result)->heading;
	bool has_comments = false;

	ks_section_fact(ks_result_top(result), "recorded_at", NULL, KS_TEXT, ks_text(start));
	if (!shown)
		return;
	KS_VEC_FOR_EACH(section, &result->sections)
		has_comments |= (*section)->heading.len && *(*section)->heading.items[0] == '#';
	ks_section_heading(ks_result_top(result), "%sRecorded at %s", has_comments ? "# " : "",
			   shown);

	const char *line = lines->items[lines->len - 1];

	memmove(lines->items + 1, lines->items, (lines->len - 1) * sizeof(*lines->items));
	lines->items[0] = line;
}

int ks_cli_print(struct ks_cli *cli, const struct ks_output_args *output,
		 const struct ks_session *session, struct ks_result *result)
{
	if (!cli->is_live)
		ks_cli_note_unmatched(cli);

	int status = session ? ks_cli_end_session(session) : KS_EXIT_OK;
	const struct ks_text_style style = text_style();

	/* The reports are the commands that can select events. */
	if (session && cli->filter && !cli->is_live)
		add_start_time(result, session->header);
	ks_result_add_warnings(result, &cli->notes);
	ks_cli_show_notes(cli);

	if (output->json)
		ks_render_json(stdout, result, false);
	else if (output->csv)
		ks_render_csv(stdout, result);
	else
		ks_render_text(stdout, result, &style);
	ks_result_free(result);
	return status;
}

bool ks_cli_wants_tui(const struct ks_output_args *output)
{
	return !output->stdio && !output->json && !output->csv && ks_tui_is_possible();
}

int ks_cli_browse(struct ks_cli *cli, const struct ks_session *session, const struct ks_view *view,
		  struct ks_error *err)
{
	int status = ks_cli_end_session(session);

	KS_TRY(ks_tui_browse(view, &cli->notes, err));
	return status;
}
