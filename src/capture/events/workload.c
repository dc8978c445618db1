#include "capture/events/workload.h"

#include <paths.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

/* A wrong argument ends a command sooner than this. */
#define FALSE_START_NS KS_NS_PER_S

/* Shells, the dynamic loader and wrappers such as env, taskset and timeout all use these. */
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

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
	_exit(STATUS_NOT_FOUND);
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

static int cannot_run(const struct ks_workload *workload, int code, struct ks_error *err)
{
	return ks_fail(err, -ENOEXEC, "cannot run %s: %s; check the command", workload->program,
		       strerror(code));
}

/* Returns the errno with which nobody could execute @path, or 0. */
static int exec_obstacle(const char *path)
{
	struct stat info;

	if (stat(path, &info))
		return errno;
	return S_ISREG(info.st_mode) && info.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH) ? 0 : EACCES;
}

/* Likewise for all that execvp() would try. An empty entry of PATH is the current folder. */
static int search_obstacle(const char *program)
{
	KS_AUTO_FREE char *folders = ks_strdup(getenv("PATH") ?: _PATH_DEFPATH);
	int code = ENOENT;

	for (char *rest = folders, *folder; code && (folder = strsep(&rest, ":"));) {
		KS_AUTO_FREE char *path = ks_format("%s/%s", *folder ? folder : ".", program);
		int obstacle = exec_obstacle(path);

		if (!obstacle || obstacle == EACCES)
			code = obstacle;
	}
	return code;
}

int ks_workload_check(const struct ks_workload *workload, struct ks_error *err)
{
	const char *program = workload->program;

	if (!workload->pid)
		return 0;

	int code = *program && !strchr(program, '/') ? search_obstacle(program)
						     : exec_obstacle(program);

	return code ? cannot_run(workload, code, err) : 0;
}

int ks_workload_start(struct ks_workload *workload, struct ks_error *err)
{
	int code;

	if (!workload->pid || workload->start_ns)
		return 0;
	send(workload->socket, "", 1, MSG_NOSIGNAL);

	/* A successful exec closes the child's end. */
	ssize_t got = TEMP_FAILURE_RETRY(read(workload->socket, &code, sizeof(code)));

	workload->start_ns = workload->alive_ns = ks_clock_ns(CLOCK_MONOTONIC);
	return got == sizeof(code) ? cannot_run(workload, code, err) : 0;
}

bool ks_workload_has_ended(struct ks_workload *workload)
{
	if (!workload->pid || workload->ended)
		return workload->ended;

	/* A busy or starved recorder learns of the end late, so that time says nothing. */
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!waitpid(workload->pid, &workload->status, WNOHANG)) {
		workload->alive_ns = now_ns;
		return false;
	}

	int status = WIFEXITED(workload->status) ? WEXITSTATUS(workload->status) : 0;

	workload->ended = true;
	workload->could_not_run = status == STATUS_NOT_EXECUTABLE || status == STATUS_NOT_FOUND;
	workload->failed_at_once =
		status && workload->alive_ns - workload->start_ns < FALSE_START_NS;
	return true;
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
