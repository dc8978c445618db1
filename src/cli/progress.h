/* progress.h - a bar on standard error while a recording is read. */
#pragma once
#include "cli/command.h"
#include "perfdata/read/recording.h"

/*
 * The bar shows only on a terminal, and only once reading has taken a second. It is gone when the
 * last event has been read. ks_cli_open() calls this.
 */
void ks_progress_show(const struct ks_cli *cli, struct ks_recording *recording);

/* For a command that prints as it reads: no bar, if that would share a terminal with it. */
void ks_progress_yield_to_output(struct ks_recording *recording);
