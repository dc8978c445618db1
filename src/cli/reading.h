/* reading.h - the steps with which a command starts to read a recording. */
#pragma once
#include "cli/results.h"

/* Lists the recording that *path stands for among the command's inputs, and sets *path to it. */
KS_MUST_CHECK int ks_cli_add_recording(struct ks_cli *cli, const char **path, struct ks_error *err);

/*
 * Opens the recording at @path as a session. This also checks the symbol options, protects the file
 * from being overwritten, resolves a --time in percent, and shows progress. @path and @symbols must
 * outlive *out.
 */
KS_MUST_CHECK int ks_cli_open(struct ks_cli *cli, const char *path,
			      const struct ks_symbol_options *symbols, struct ks_session **out,
			      struct ks_error *err);

/* The same for the recording that a command's options name. */
static inline KS_MUST_CHECK int ks_cli_read(struct ks_cli *cli, const struct ks_input_args *input,
					    struct ks_session **out, struct ks_error *err)
{
	return ks_cli_open(cli, ks_input_path(input), &input->guest.symbols, out, err);
}

/* Shows a progress bar while @recording is read, if standard error is a terminal. */
void ks_cli_show_progress(const struct ks_cli *cli, struct ks_recording *recording);
