/* server.h - the routes of `serve`, and the loop in which it answers them and keeps collecting. */
#pragma once
#include "serve/health.h"
#include "serve/job.h"
#include "serve/series.h"

#define KS_SERVER_FDS 3
#define KS_MAX_PROFILE_SECONDS 300

/* What a server tells of. A hook that fails ends it, but for @profile. */
struct ks_server_source {
	void *context;

	/* @work runs when one of them can be read, and every KS_ROUND_MS. Unused ones are -1. */
	int fds[KS_SERVER_FDS];
	/* Returns 1 to end the server, and 0 to go on. */
	int (*work)(void *context, struct ks_error *err);
	/* Adds all that was measured since the last call. */
	int (*read)(void *context, struct ks_series *series, struct ks_health *health,
		    struct ks_error *err);
	/* Runs in a child process, as a job's work does. NULL if profiles are not served. */
	int (*profile)(void *context, uint64_t duration_ns, struct ks_job_result *out,
		       struct ks_error *err);
};

/* Serves the VMs that @filter takes, until @source ends it. */
KS_MUST_CHECK int ks_serve(int listener, const struct ks_filter *filter,
			   const struct ks_server_source *source, struct ks_error *err);
