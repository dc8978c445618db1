/* signals.h - lets a command that runs until it is told to stop end in good order. */
#pragma once
#include "base/error.h"

/*
 * From now on SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGCHLD only make the returned descriptor
 * readable; and a closed pipe or a file size limit is an error of write(2). Children inherit
 * this, so fork first.
 */
KS_MUST_CHECK int ks_signals_open(struct ks_error *err);

/* Reads the pending signals without waiting. Returns whether one of them asks us to stop. */
bool ks_signals_say_stop(int fd);

/*
 * Ctrl-C reaches a whole pipeline. If @input ("-" is standard input) is a pipe, this ignores the
 * first SIGINT, so that the recorder at its head can end the stream. SIGPIPE is always ignored.
 */
void ks_signals_wait_for_pipe(const char *input);
