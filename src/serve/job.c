#include "serve/job.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"

#define READ_BYTES ((size_t)64 << 10)
#define RESULT_FD 3 /* in the child */

/* The child writes the result's bytes, each note as its level and its text, and then this. */
struct trailer {
	int status;
	struct ks_error err;
	uint64_t lost_events;
	size_t notes_offset;
};

struct ks_job {
	struct ks_job_plan plan;
	pid_t pid; /* 0 once it has been waited for */
	int fd;
	struct event *readable, *deadline;
	bool is_overdue;
	struct ks_buf received;
};

static _Noreturn void run_child(const struct ks_job_plan *plan, pid_t parent, int fd)
{
	struct ks_job_result result = { 0 };
	struct trailer trailer = { 0 };

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent || dup2(fd, RESULT_FD) < 0)
		_exit(1);
	/* A client's socket that stayed open here would not close when the server closes it. */
	closefrom(RESULT_FD + 1);
	trailer.status = plan->work(plan->context, &result, &trailer.err);
	trailer.lost_events = result.lost_events;
	trailer.notes_offset = result.bytes.len;
	KS_VEC_FOR_EACH(note, &result.notes.list) {
		ks_buf_u8(&result.bytes, (uint8_t)note->level);
		ks_buf_string(&result.bytes, note->text);
	}
	ks_buf_put(&result.bytes, &trailer, sizeof(trailer));
	_exit(ks_write_all(RESULT_FD, result.bytes.items, result.bytes.len) < 0);
}

static int wait_for(struct ks_job *job)
{
	int status = 0;

	TEMP_FAILURE_RETRY(waitpid(job->pid, &status, 0));
	job->pid = 0;
	return status;
}

static int take_result(struct ks_job *job, struct ks_job_result *out, struct ks_error *err)
{
	int status = wait_for(job);
	struct trailer trailer;

	if (status && job->is_overdue)
		return ks_fail(err, -ETIMEDOUT, "its process took too long, and was stopped");
	if (WIFSIGNALED(status))
		return ks_fail(err, -EIO, "its process died: %s", strsignal(WTERMSIG(status)));
	if (status || job->received.len < sizeof(trailer))
		return ks_fail(err, -EIO, "its process ended early; see the server's messages");
	job->received.len -= sizeof(trailer);
	memcpy(&trailer, job->received.items + job->received.len, sizeof(trailer));
	*err = trailer.err;
	for (size_t at = trailer.notes_offset; at < job->received.len;) {
		const char *text = (const char *)job->received.items + at + 1;

		ks_notes_add(&out->notes, job->received.items[at], "%s", text);
		at += strlen(text) + 2;
	}
	out->bytes = job->received;
	out->bytes.len = trailer.notes_offset;
	out->lost_events = trailer.lost_events;
	job->received = (struct ks_buf){ 0 };
	return trailer.status;
}

static void on_readable(int fd, short what KS_UNUSED, void *context)
{
	struct ks_job *job = context;
	ssize_t size = read(fd, ks_buf_zeroes(&job->received, READ_BYTES), READ_BYTES);

	job->received.len -= READ_BYTES - (size_t)KS_MAX(size, 0);
	if (size > 0 || (size < 0 && errno == EINTR))
		return;
	event_del(job->readable);
	event_del(job->deadline);

	struct ks_job_result result = { 0 };
	struct ks_error err;
	bool failed = take_result(job, &result, &err) < 0;

	job->plan.done(job->plan.context, failed ? NULL : &result, failed ? &err : NULL);
	ks_buf_fini(&result.bytes);
	ks_notes_fini(&result.notes);
}

static void on_deadline(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_job *job = context;

	job->is_overdue = true;
	kill(job->pid, SIGKILL);
}

int ks_job_start(struct event_base *base, const struct ks_job_plan *plan, struct ks_job **out,
		 struct ks_error *err)
{
	pid_t parent = getpid();
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return ks_fail(err, ks_errno(), "cannot make a pipe: %m");

	KS_AUTO_CLOSE int write_end = ends[1];
	pid_t pid = fork();

	if (!pid)
		run_child(plan, parent, write_end);
	if (pid < 0) {
		int ret = ks_fail(err, ks_errno(), "cannot start a process: %m");

		close(ends[0]);
		return ret;
	}

	struct ks_job *job = *out = KS_NEW(struct ks_job);

	*job = (struct ks_job){ *plan, pid, .fd = ends[0] };
	job->readable = ks_loop_event(base, job->fd, EV_READ | EV_PERSIST, on_readable, job);
	job->deadline = ks_loop_event(base, -1, 0, on_deadline, job);
	event_add(job->readable, NULL);
	ks_loop_after(job->deadline, plan->time_limit_ns);
	return 0;
}

void ks_job_free(struct ks_job *job)
{
	if (!job)
		return;
	if (job->pid) {
		kill(job->pid, SIGKILL);
		wait_for(job);
	}
	event_free(job->readable);
	event_free(job->deadline);
	close(job->fd);
	ks_buf_fini(&job->received);
	free(job);
}
