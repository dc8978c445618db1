#include "capture/events/workload.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* A wrong argument, or a typo within `sh -c`, ends a command sooner than this. */
#define FALSE_START_NS KS_NS_PER_S

static void run_child(int socket, const char *const *argv, bool spare_stdout)
{
	sigset_t none;
	char go;

	/* The parent may have begun to catch signals, if it runs the command more than once. */
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	/* If the parent gives up or dies, this reads the end of the stream. */
	if (read(socket, &go, 1) == 1) {
		if (spare_stdout)
			dup2(STDERR_FILENO, STDOUT_FILENO);
		execvp(argv[0], (char *const *)argv);

		int code = errno;

		send(socket, &code, sizeof(code), MSG_NOSIGNAL);
	}
	_exit(127);
}

int ks_workload_prepare(struct ks_workload *workload, const char *const *argv, bool spare_stdout,
			struct ks_error *err)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return ks_fail(err, ks_errno(), "cannot start %s: %m", argv[0]);

	pid_t pid = fork();

	if (!pid) {
		close(ends[0]);
		run_child(ends[1], argv, spare_stdout);
	}

	int ret = pid < 0 ? ks_fail(err, ks_errno(), "cannot start %s: %m", argv[0]) : 0;

	close(ends[1]);
	if (ret)
		close(ends[0]);
	else
		*workload =
			(struct ks_workload){ .pid = pid, .program = argv[0], .socket = ends[0] };
	return ret;
}

int ks_workload_start(struct ks_workload *workload, struct ks_error *err)
{
	int code;

	if (!workload->pid || workload->start_ns)
		return 0;
	workload->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	send(workload->socket, "", 1, MSG_NOSIGNAL);
	/* A successful exec closes the child's end. */
	if (TEMP_FAILURE_RETRY(read(workload->socket, &code, sizeof(code))) != sizeof(code))
		return 0;
	return ks_fail(err, -ENOEXEC, "cannot run %s: %s; check the command", workload->program,
		       strerror(code));
}

bool ks_workload_has_ended(struct ks_workload *workload)
{
	if (!workload->pid || workload->ended)
		return workload->ended;
	workload->ended = waitpid(workload->pid, &workload->status, WNOHANG) != 0;
	workload->failed_at_once =
		workload->ended && WIFEXITED(workload->status) && WEXITSTATUS(workload->status) &&
		ks_clock_ns(CLOCK_MONOTONIC) - workload->start_ns < FALSE_START_NS;
	return workload->ended;
}

void ks_workload_note_failure(const struct ks_workload *workload, struct ks_notes *notes)
{
	int status = workload->ended ? workload->status : 0;

	if (WIFEXITED(status) && WEXITSTATUS(status))
		ks_warn(notes, "%s ended with status %d", workload->program, WEXITSTATUS(status));
	/* SIGINT is no failure, since Ctrl-C reaches the command as well as us. */
	if (WIFSIGNALED(status) && WTERMSIG(status) != SIGINT)
		ks_warn(notes, "%s was ended by signal %d", workload->program, WTERMSIG(status));
}

void ks_workload_fini(struct ks_workload *workload)
{
	if (!workload->pid)
		return;
	close(workload->socket);
	if (!ks_workload_has_ended(workload))
		kill(workload->pid, SIGTERM);
	for (int tries = 0; tries < 100 && !ks_workload_has_ended(workload); tries++)
		usleep(10000);
	*workload = (struct ks_workload){ 0 };
}
