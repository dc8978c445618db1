#include "cli/browse.h"

#include "cli/listing.h"
#include "tui/tui.h"

bool ks_cli_wants_tui(const struct ks_output_args *output)
{
	return !output->stdio && !output->json && !output->csv && ks_tui_is_possible();
}

int ks_cli_browse(struct ks_cli *cli, const struct ks_session *session, const struct ks_view *view,
		  struct ks_error *err)
{
	int status = ks_listing_finish(session);

	KS_TRY(ks_tui_browse(view, &cli->notes, err));
	return status;
}
