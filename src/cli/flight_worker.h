/* flight_worker.h - the flight recorder of `serve`, which runs in a worker. */
#pragma once
#include "cli/record_run.h"
#include "serve/channel.h"

/* The caller sets the first group of members, and leaves the rest zeroed. */
struct ks_flight_worker {
	struct ks_cli *cli;
	struct ks_record_args args;
	const struct ks_filter *filter;
	bool no_bpf;

	char *output;
	struct ks_record_plan plan;
};

/* Runs in the server. It makes @folder if need be, and fails if no dump could be written there. */
KS_MUST_CHECK int ks_flight_worker_prepare(struct ks_flight_worker *worker, const char *folder,
					   struct ks_error *err);
void ks_flight_worker_fini(struct ks_flight_worker *worker);

/* Runs in the worker's process, until the server hangs up. */
KS_MUST_CHECK int ks_flight_worker_run(const void *worker, struct ks_channel *channel,
				       struct ks_error *err);
