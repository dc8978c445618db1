/* health.h - the metrics that a server gives about itself. */
#pragma once
#include "serve/http.h"

enum ks_collector { KS_COLLECTOR_EXITS, KS_COLLECTOR_VCPU, KS_COLLECTOR_PROFILE, KS_COLLECTORS };

struct ks_health {
	uint64_t start_ns;		    /* since 1970 */
	const char *sources[KS_COLLECTORS]; /* "bpf" or "perf_event"; NULL if it does not run */
	uint64_t lost_events[KS_COLLECTORS];
};

/* Appends the metrics in Prometheus's text format. */
void ks_health_write(const struct ks_health *health, const struct ks_http_count *responses,
		     struct ks_buf *out);
