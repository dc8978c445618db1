/*
 * sleepers.c - puts tasks into every state that ps shows, for the lab's Linux guests.
 *
 * `sleepers states` leaves them there until it is killed. `sleepers threads N` keeps N threads
 * asleep, `sleepers churn` starts and ends threads and processes without rest, and `sleepers truth`
 * prints what /proc says of every task.
 */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noipa))

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

static KEEP void *wait_for_lock(void *name)
{
	prctl(PR_SET_NAME, name);
	pthread_mutex_lock(&held);
	return NULL;
}

static KEEP void *wait_for_pipe(void *name)
{
	int ends[2];
	char byte;

	prctl(PR_SET_NAME, name);
	if (pipe(ends) || read(ends[0], &byte, 1) < 0)
		err(1, "pipe");
	return NULL;
}

static KEEP void *wait_for_time(void *name)
{
	prctl(PR_SET_NAME, name);
	sleep(1000000);
	return NULL;
}

static KEEP void *keep_waking(void *name)
{
	prctl(PR_SET_NAME, name);
	while (!usleep(300000))
		;
	return NULL;
}

static void *end_at_once(void *unused)
{
	return unused;
}

static pthread_t start_thread(void *(*run)(void *), const char *name)
{
	pthread_attr_t attr;
	pthread_t thread;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, 256 << 10);
	pthread_attr_setguardsize(&attr, 0);
	if (pthread_create(&thread, &attr, run, (void *)name))
		errx(1, "no more threads can be started");
	return thread;
}

/* Returns true in the child. */
static int start_process(const char *name)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (!pid)
		prctl(PR_SET_NAME, name);
	return !pid;
}

static int never_exec(void *name)
{
	wait_for_time(name);
	return 0;
}

/* The parent of a vfork sleeps uninterruptibly until its child calls exec or ends. */
static KEEP void wait_for_vfork(void)
{
	static char stack[1 << 16] __attribute__((aligned(16)));

	clone(never_exec, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, "vfork-child");
	_exit(0);
}

static void start_states(void)
{
	if (start_process("in-vfork"))
		wait_for_vfork();
	if (start_process("zombie"))
		_exit(0);
	if (start_process("stopped"))
		raise(SIGSTOP);
	if (start_process("traced") && !ptrace(PTRACE_TRACEME, 0, NULL, NULL))
		raise(SIGSTOP);
	if (start_process("ended-leader")) {
		start_thread(wait_for_time, "left-behind");
		pthread_exit(NULL);
	}
	start_thread(keep_waking, "ticker");
	start_thread(wait_for_lock, "on-lock");
	start_thread(wait_for_pipe, "on-pipe");
	start_thread(wait_for_time, "a) b;\t\033[1m");
}

static void churn(void)
{
	for (;;) {
		pthread_t thread = start_thread(end_at_once, NULL);

		if (start_process("short"))
			_exit(0);
		pthread_join(thread, NULL);
		wait(NULL);
	}
}

static void print_file(const char *folder, const char *name)
{
	char path[128], text[8192];

	snprintf(path, sizeof(path), "%s/%s", folder, name);

	int fd = open(path, O_RDONLY);
	ssize_t size = read(fd, text, sizeof(text));

	fwrite(text, 1, size < 0 ? 0 : (size_t)size, stdout);
	putchar('\0');
	close(fd);
}

/* Each task has four fields, which end with a NUL: its folder, its stat, stack and status. */
static void print_truth(void)
{
	static char buffer[1 << 18];
	glob_t tasks;

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (glob("/proc/[0-9]*/task/*", 0, NULL, &tasks))
		errx(1, "/proc has no tasks");
	for (size_t i = 0; i < tasks.gl_pathc; i++) {
		printf("%s%c", tasks.gl_pathv[i], '\0');
		print_file(tasks.gl_pathv[i], "stat");
		print_file(tasks.gl_pathv[i], "stack");
		print_file(tasks.gl_pathv[i], "status");
	}
	exit(0);
}

int main(int argc, char **argv)
{
	pthread_mutex_lock(&held);
	if (argc == 2 && !strcmp(argv[1], "truth"))
		print_truth();
	else if (argc == 2 && !strcmp(argv[1], "churn"))
		churn();
	else if (argc == 2 && !strcmp(argv[1], "states"))
		start_states();
	else if (argc == 3 && !strcmp(argv[1], "threads"))
		for (long left = strtol(argv[2], NULL, 10); left > 0; left--)
			start_thread(wait_for_lock, "crowd");
	else
		errx(2, "usage: sleepers states|threads N|churn|truth");
	puts("ready");
	fflush(stdout);
	pause();
	return 0;
}
