/*
 * job.h - work that is done in a child process. It cannot hold up the event loop, it can be stopped
 * at any moment, and all of its memory goes back to the kernel.
 */
#pragma once
#include "base/buf.h"
#include "base/error.h"
#include "base/notes.h"
#include "serve/loop.h"

struct ks_job;

struct ks_job_result {
	struct ks_buf bytes;
	struct ks_notes notes;
	uint64_t lost_events;
};

struct ks_job_plan {
	/* Runs in the child, which has no descriptor of ours but the standard three. */
	int (*work)(void *context, struct ks_job_result *out, struct ks_error *err);
	/* Runs in the loop once the child is gone, with @result or @err. It may free the job. */
	void (*done)(void *context, struct ks_job_result *result, const struct ks_error *err);
	void *context;
	uint64_t time_limit_ns;
};

KS_MUST_CHECK int ks_job_start(struct event_base *base, const struct ks_job_plan *plan,
			       struct ks_job **out, struct ks_error *err);
/* Kills the child if it still runs, and waits for it. Accepts NULL. */
void ks_job_free(struct ks_job *job);
