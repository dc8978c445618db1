#include "cli/results.h"

#include <unistd.h>

#include "output/csv.h"
#include "output/json.h"
#include "output/text.h"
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

int ks_cli_print(struct ks_cli *cli, const struct ks_output_args *output,
		 const struct ks_session *session, struct ks_result *result)
{
	if (!cli->is_live)
		ks_cli_note_unmatched(cli);

	int status = session ? ks_cli_end_session(session) : KS_EXIT_OK;

	ks_result_add_warnings(result, &cli->notes);
	ks_cli_show_notes(cli);

	if (output->json)
		ks_render_json(stdout, result, false);
	else if (output->csv)
		ks_render_csv(stdout, result);
	else
		ks_render_text(stdout, result, &(struct ks_text_style){ .colour = wants_colour() });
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
