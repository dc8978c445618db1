/* signals.h - lets a command that runs until it is told to stop end in good order. */
#pragma once
#include "base/error.h"

/*
 * From now on SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGCHLD and SIGUSR2 only make the returned
 * descriptor readable; and a closed pipe or a file size limit is an error of write(2). Children
 * inherit this, except for a workload.
 */
KS_MUST_CHECK int ks_signals_open(struct ks_error *err);

struct ks_signals {
	bool say_stop, has_usr2;
};

/*
 * Waits for a signal, or until @other_fd, which may be -1, is readable or the monotonic clock is at
 * @until_ns; but for 100 ms at most.
 */
void ks_signals_wait(int fd, int other_fd, uint64_t until_ns);

/* Reads the pending signals without waiting. */
struct ks_signals ks_signals_read(int fd);

static inline bool ks_signals_say_stop(int fd)
{
	return ks_signals_read(fd).say_stop;
}

/*
 * Ctrl-C reaches a whole pipeline. If @input ("-" is standard input) is a pipe, this ignores the
 * first SIGINT, so that the recorder at its head can end the stream. SIGPIPE is always ignored.
 */
void ks_signals_wait_for_pipe(const char *input);
