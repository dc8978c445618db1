/*
 * worker.h - work that is done in a child process. Whether that hangs, crashes or runs out of
 * memory, the event loop goes on: it never waits for the child.
 */
#pragma once
#include "serve/channel.h"
#include "serve/loop.h"

struct ks_worker;

struct ks_worker_plan {
	const char *name; /* static */
	/* Runs in the child, which has no descriptor of ours but the standard three. */
	int (*run)(void *context, struct ks_channel *channel, struct ks_error *err);
	/* These run in the loop, and may start and stop the worker. */
	void (*on_message)(void *context, enum ks_message_kind kind, struct ks_span body);
	void (*on_end)(void *context, const struct ks_error *failure); /* NULL on a renewal */
	void *context;

	bool stays;	     /* it starts by itself, and again after a pause if it fails */
	uint64_t silence_ns; /* it is killed once it has sent nothing for this long */
	uint64_t ending_ns;  /* at the server's end, it has this long to follow KS_ORDER_STOP */
};

struct ks_worker_status {
	const char *name;
	bool stays;
	bool is_up; /* it runs, and has sent its first heartbeat */
	uint64_t failures, lost_events, resident_bytes;
};

struct ks_worker *ks_worker_new(struct event_base *base, const struct ks_worker_plan *plan);
/* Ends the child, and waits for it. Accepts NULL. */
void ks_worker_free(struct ks_worker *worker);

/* Does nothing if a child runs. */
KS_MUST_CHECK int ks_worker_start(struct ks_worker *worker, struct ks_error *err);
/* Kills the child, of which nothing more is then heard. */
void ks_worker_stop(struct ks_worker *worker);

/* Returns false if no child runs, or if it has left too many orders unread. */
bool ks_worker_send(struct ks_worker *worker, struct ks_worker_order order);

const struct ks_worker_status *ks_worker_status(const struct ks_worker *worker);
