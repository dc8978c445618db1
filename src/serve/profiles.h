/* profiles.h - the route /debug/pprof/profile, which a worker serves. */
#pragma once
#include "live/record_plan.h"
#include "machine/model/filter.h"
#include "serve/http.h"
#include "serve/worker.h"

/* The caller sets the first group of members, which are borrowed, and leaves the rest zeroed. */
struct ks_profiles {
	const struct ks_record_plan *plan;
	const struct ks_filter *filter;
	struct ks_notes *notes; /* gets each profile's; may be NULL */
	void (*on_guests)(void *context, struct ks_span reports);
	void (*on_failure)(void *context, const struct ks_worker *worker,
			   const struct ks_error *err);
	void *context;

	struct ks_worker *worker;
	struct ks_exchange *client; /* NULL while no profile is being taken */
	struct ks_worker_order order;
};

void ks_profiles_init(struct ks_profiles *profiles, struct event_base *base);
void ks_profiles_fini(struct ks_profiles *profiles);

/* Answers @exchange, at once or when its profile is done. */
void ks_profiles_get(struct ks_profiles *profiles, struct ks_exchange *exchange);
