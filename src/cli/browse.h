/* browse.h - shows what a recording holds in the terminal interface, where that is wanted. */
#pragma once
#include "cli/common.h"
#include "result/view.h"

/* It is on a terminal, unless a form of output was chosen. */
bool ks_cli_wants_tui(const struct ks_output_args *output);

/* In place of ks_cli_finish(). @session has been read to its end. */
KS_MUST_CHECK int ks_cli_browse(struct ks_cli *cli, const struct ks_session *session,
				const struct ks_view *view, struct ks_error *err);
