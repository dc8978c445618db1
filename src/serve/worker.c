#include "serve/worker.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"

#define READ_BYTES ((size_t)64 << 10)
#define REAP_INTERVAL_NS (10 * KS_NS_PER_MS)
/* A child that sleeps in the kernel, as on a dead file server, outlives SIGKILL. */
#define MAX_DYING 8
/* The pause after a failure doubles, and starts again once a child has lived for the longest. */
#define MIN_PAUSE_NS KS_NS_PER_S
#define MAX_PAUSE_NS (300 * KS_NS_PER_S)

struct ks_worker {
	struct ks_worker_plan plan;
	struct ks_worker_status status;
	struct event *watchdog, *reaper, *restart;
	struct ks_ints dying; /* killed, and not yet waited for */
	uint64_t pause_ns;

	/* These are of the present child. */
	pid_t pid; /* 0 if there is none */
	int orders_fd, messages_fd;
	struct event *readable;
	bool has_hung_up;
	struct ks_buf received;
	uint64_t start_ns;
};

/* ---- The child ---- */

static _Noreturn void run_child(const struct ks_worker_plan *plan, pid_t parent, int orders_fd,
				int messages_fd)
{
	struct ks_channel channel = { .orders_fd = 3, .messages_fd = 4 };
	KS_AUTO_FREE char *name = ks_format("ks-%s", plan->name);
	struct ks_error err = { 0 };

	/* The pipe of the messages was made last, so it has none of the two lowest numbers. */
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent ||
	    dup2(orders_fd, channel.orders_fd) < 0 || dup2(messages_fd, channel.messages_fd) < 0)
		_exit(1);
	/* A client's socket that stayed open here would not close when the server closes it. */
	closefrom(channel.messages_fd + 1);
	prctl(PR_SET_NAME, name);

	/* If memory runs out, the kernel is to take a worker, and neither the server nor a VM. */
	int score_fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (score_fd >= 0)
		dprintf(score_fd, "1000");
	ks_auto_close(&score_fd);
	if (plan->run(plan->context, &channel, &err))
		ks_channel_send(&channel, KS_MESSAGE_FAILURE, &err, sizeof(err));
	_exit(0);
}

/* ---- Its end ---- */

static void let_go(struct ks_worker *worker)
{
	event_free(worker->readable);
	event_del(worker->watchdog);
	ks_auto_close(&worker->orders_fd);
	close(worker->messages_fd);
	ks_buf_fini(&worker->received);
	worker->pid = 0;
	worker->has_hung_up = worker->status.is_up = false;
	worker->status.resident_bytes = 0;
}

void ks_worker_stop(struct ks_worker *worker)
{
	if (!worker->pid)
		return;
	kill(worker->pid, SIGKILL);
	KS_VEC_PUSH(&worker->dying, worker->pid);
	ks_loop_after(worker->reaper, REAP_INTERVAL_NS);
	let_go(worker);
}

static void fail(struct ks_worker *worker, const struct ks_error *failure)
{
	bool was_steady = ks_clock_ns(CLOCK_MONOTONIC) - worker->start_ns >= MAX_PAUSE_NS;

	ks_worker_stop(worker);
	worker->status.failures++;
	worker->pause_ns = was_steady || !worker->pause_ns
				   ? MIN_PAUSE_NS
				   : KS_MIN(2 * worker->pause_ns, MAX_PAUSE_NS);
	if (worker->plan.stays)
		ks_loop_after(worker->restart, worker->pause_ns);
	worker->plan.on_end(worker->plan.context, failure);
}

static void on_silence(int fd KS_UNUSED, short what KS_UNUSED, void *worker)
{
	fail(worker, &(struct ks_error){ -ETIMEDOUT, KS_NO_OFFSET,
					 "its process took too long, and was stopped" });
}

/* A child closes its pipe well before it can be waited for, if it had events to close too. */
static void reap(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_worker *worker = context;
	struct ks_error err;
	int status = 0;

	KS_VEC_KEEP(pid, &worker->dying, !waitpid(*pid, NULL, WNOHANG));
	if (worker->has_hung_up && waitpid(worker->pid, &status, WNOHANG)) {
		if (WIFSIGNALED(status))
			ks_error_set(&err, -EIO, KS_NO_OFFSET, "its process died: %s",
				     strsignal(WTERMSIG(status)));
		else
			ks_error_set(&err, -EIO, KS_NO_OFFSET,
				     "its process ended early; see the server's messages");
		let_go(worker);
		fail(worker, &err);
	}
	if (worker->dying.len || worker->has_hung_up)
		ks_loop_after(worker->reaper, REAP_INTERVAL_NS);
}

/* ---- Its messages ---- */

static void take_message(struct ks_worker *worker, uint64_t kind, struct ks_span body)
{
	struct ks_heartbeat beat;
	struct ks_error failure;

	if (kind == KS_MESSAGE_HEARTBEAT && body.len == sizeof(beat)) {
		memcpy(&beat, body.data, sizeof(beat));
		worker->status.is_up = true;
		worker->status.resident_bytes = beat.resident_bytes;
		worker->status.lost_events += beat.lost_events;
	} else if (kind == KS_MESSAGE_FAILURE && body.len == sizeof(failure)) {
		memcpy(&failure, body.data, sizeof(failure));
		failure.msg[sizeof(failure.msg) - 1] = 0;
		fail(worker, &failure);
	} else if (kind == KS_MESSAGE_RENEW) {
		ks_worker_stop(worker);
		ks_loop_after(worker->restart, 0);
		worker->plan.on_end(worker->plan.context, NULL);
	} else {
		worker->plan.on_message(worker->plan.context, (enum ks_message_kind)kind, body);
	}
}

/* Whoever gets a message may stop the child, so the bytes are not the worker's meanwhile. */
static void take_messages(struct ks_worker *worker)
{
	KS_SCOPED(ks_buf) bytes = worker->received;
	struct ks_message_header header;
	pid_t pid = worker->pid;
	size_t at = 0;

	worker->received = (struct ks_buf){ 0 };
	while (worker->pid == pid && bytes.len - at >= sizeof(header)) {
		memcpy(&header, bytes.items + at, sizeof(header));
		if (header.size > bytes.len - at - sizeof(header))
			break;
		at += sizeof(header);
		take_message(worker, header.kind,
			     (struct ks_span){ bytes.items + at, header.size });
		at += header.size;
	}
	if (worker->pid != pid || at == bytes.len)
		return;
	if (at)
		memmove(bytes.items, bytes.items + at, bytes.len - at);
	bytes.len -= at;
	worker->received = bytes;
	bytes = (struct ks_buf){ 0 };
}

static void on_readable(int fd, short what KS_UNUSED, void *context)
{
	struct ks_worker *worker = context;
	struct ks_buf *received = &worker->received;

	KS_VEC_RESERVE(received, received->len + READ_BYTES);

	ssize_t size = TEMP_FAILURE_RETRY(read(fd, received->items + received->len, READ_BYTES));

	if (size <= 0) {
		event_del(worker->readable);
		worker->has_hung_up = true;
		worker->status.is_up = false;
		ks_loop_after(worker->reaper, 0);
		return;
	}
	received->len += (size_t)size;
	ks_loop_after(worker->watchdog, worker->plan.silence_ns);
	take_messages(worker);
}

bool ks_worker_send(struct ks_worker *worker, struct ks_worker_order order)
{
	return worker->pid && write(worker->orders_fd, &order, sizeof(order)) == sizeof(order);
}

const struct ks_worker_status *ks_worker_status(const struct ks_worker *worker)
{
	return &worker->status;
}

/* ---- Its start ---- */

int ks_worker_start(struct ks_worker *worker, struct ks_error *err)
{
	int orders[2] = { -1, -1 }, messages[2] = { -1, -1 };
	pid_t parent = getpid(), pid = -1;

	if (worker->pid)
		return 0;
	worker->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	if (worker->dying.len >= MAX_DYING)
		return ks_fail(err, -EAGAIN, "its earlier processes have not ended yet");
	if (!pipe2(orders, O_CLOEXEC | O_NONBLOCK) && !pipe2(messages, O_CLOEXEC))
		pid = fork();
	if (!pid)
		run_child(&worker->plan, parent, orders[0], messages[1]);

	int ret = pid < 0 ? ks_fail(err, ks_errno(), "cannot start a process: %m") : 0;

	ks_auto_close(&orders[0]);
	ks_auto_close(&messages[1]);
	if (ret) {
		ks_auto_close(&orders[1]);
		ks_auto_close(&messages[0]);
		return ret;
	}
	worker->pid = pid;
	worker->orders_fd = orders[1];
	worker->messages_fd = messages[0];
	worker->readable = ks_loop_event(event_get_base(worker->watchdog), worker->messages_fd,
					 EV_READ | EV_PERSIST, on_readable, worker);
	event_add(worker->readable, NULL);
	ks_loop_after(worker->watchdog, worker->plan.silence_ns);
	return 0;
}

static void restart(int fd KS_UNUSED, short what KS_UNUSED, void *worker)
{
	struct ks_error err;

	if (ks_worker_start(worker, &err))
		fail(worker, &err);
}

struct ks_worker *ks_worker_new(struct event_base *base, const struct ks_worker_plan *plan)
{
	struct ks_worker *worker = KS_NEW(struct ks_worker);

	*worker = (struct ks_worker){ *plan, .status = { plan->name, .stays = plan->stays } };
	worker->watchdog = ks_loop_event(base, -1, 0, on_silence, worker);
	worker->reaper = ks_loop_event(base, -1, 0, reap, worker);
	worker->restart = ks_loop_event(base, -1, 0, restart, worker);
	if (plan->stays)
		ks_loop_after(worker->restart, 0);
	return worker;
}

static void await_end(struct ks_worker *worker)
{
	uint64_t until_ns = ks_clock_ns(CLOCK_MONOTONIC) + worker->plan.ending_ns;
	struct pollfd messages = { worker->messages_fd, .events = POLLIN };
	char spent[4096];

	close(worker->orders_fd);
	worker->orders_fd = -1;
	for (uint64_t now_ns; (now_ns = ks_clock_ns(CLOCK_MONOTONIC)) < until_ns;)
		if (poll(&messages, 1, (int)((until_ns - now_ns) / KS_NS_PER_MS) + 1) > 0 &&
		    read(messages.fd, spent, sizeof(spent)) <= 0)
			return;
}

void ks_worker_free(struct ks_worker *worker)
{
	if (!worker)
		return;
	if (worker->pid)
		await_end(worker);
	ks_worker_stop(worker);
	KS_VEC_FOR_EACH(pid, &worker->dying)
		TEMP_FAILURE_RETRY(waitpid(*pid, NULL, 0));
	event_free(worker->watchdog);
	event_free(worker->reaper);
	event_free(worker->restart);
	ks_ints_fini(&worker->dying);
	free(worker);
}
