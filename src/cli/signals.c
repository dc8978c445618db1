#include "cli/signals.h"

#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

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
