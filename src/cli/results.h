/* results.h - the last step of a command: its result is printed, or shown on the terminal. */
#pragma once
#include "cli/command.h"
#include "cli/options/groups.h"
#include "result/view.h"

/* Once @session has been read: notes its faults, and returns the exit status that they call for. */
int ks_cli_end_session(const struct ks_session *session);

/*
 * Ends @session, which may be NULL, prints the notes and @result, and frees @result.
 * Returns the exit status.
 */
int ks_cli_print(struct ks_cli *cli, const struct ks_output_args *output,
		 const struct ks_session *session, struct ks_result *result);

/* The terminal interface is wanted on a terminal, unless a form of output was chosen. */
bool ks_cli_wants_tui(const struct ks_output_args *output);

/* In place of ks_cli_print(), shows @view in the terminal interface. */
KS_MUST_CHECK int ks_cli_browse(struct ks_cli *cli, const struct ks_session *session,
				const struct ks_view *view, struct ks_error *err);
