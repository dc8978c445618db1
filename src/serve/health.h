/* health.h - the metrics that a server gives about itself. */
#pragma once
#include "serve/http.h"
#include "serve/worker.h"

enum ks_collector {
	KS_COLLECTOR_EXITS,
	KS_COLLECTOR_VCPU,
	KS_COLLECTOR_PROFILE,
	KS_COLLECTOR_SLOTS,
	KS_COLLECTOR_FLIGHT,
	KS_COLLECTORS
};

#define KS_DUMP_TRIGGERS 3

struct ks_health {
	uint64_t start_ns;		    /* since 1970 */
	const char *sources[KS_COLLECTORS]; /* "bpf" or "perf_event"; NULL if it does not run */
	uint64_t lost_events[KS_COLLECTORS];
	const struct ks_worker *workers[KS_COLLECTORS]; /* of those that run in one */
	uint64_t dumps[KS_DUMP_TRIGGERS], lost_dumps;
};

void ks_health_count_dump(struct ks_health *health, const struct ks_dump_report *dump);

/* Appends the metrics in Prometheus's text format. */
void ks_health_write(const struct ks_health *health, const struct ks_http_count *responses,
		     struct ks_buf *out);
