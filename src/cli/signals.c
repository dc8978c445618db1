#include "cli/signals.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

/* A target that is not our child sends no signal when it ends, so callers look this often. */
#define MAX_WAIT_NS (100 * KS_NS_PER_MS)

int ks_signals_open(struct ks_error *err)
{
	static const int caught[] = { SIGINT, SIGTERM, SIGQUIT, SIGCHLD, SIGUSR2 };
	struct sigaction hangup;
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < KS_ARRAY_LEN(caught); i++)
		sigaddset(&set, caught[i]);
	/* A blocked signal is queued even if ignored, which would undo nohup. */
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaddset(&set, SIGHUP);
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);

	return fd < 0 ? ks_fail(err, ks_errno(), "cannot wait for signals: %m") : fd;
}

void ks_signals_wait(int fd, int other_fd, uint64_t until_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t left_ns = until_ns - KS_MIN(now_ns, until_ns);
	struct pollfd waits[] = { { .fd = fd, .events = POLLIN },
				  { .fd = other_fd, .events = POLLIN } };

	ppoll(waits, KS_ARRAY_LEN(waits),
	      &(struct timespec){ .tv_nsec = (long)KS_MIN(left_ns, MAX_WAIT_NS) }, NULL);
}

struct ks_signals ks_signals_read(int fd)
{
	struct ks_signals signals = { 0 };
	struct signalfd_siginfo info;

	while (read(fd, &info, sizeof(info)) == sizeof(info)) {
		signals.has_usr2 |= info.ssi_signo == SIGUSR2;
		signals.say_stop |= info.ssi_signo != SIGUSR2 && info.ssi_signo != SIGCHLD;
	}
	return signals;
}

static void do_nothing(int number KS_UNUSED)
{
}

void ks_signals_wait_for_pipe(const char *input)
{
	struct sigaction once = { .sa_handler = do_nothing,
				  .sa_flags = (int)(SA_RESETHAND | SA_RESTART) },
			 before;
	struct stat st;

	signal(SIGPIPE, SIG_IGN);
	if (!(strcmp(input, "-") ? stat(input, &st) : fstat(STDIN_FILENO, &st)) &&
	    S_ISFIFO(st.st_mode) && !sigaction(SIGINT, NULL, &before) &&
	    before.sa_handler != SIG_IGN)
		sigaction(SIGINT, &once, NULL);
}
