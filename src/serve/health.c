#include "serve/health.h"

#include "base/clock.h"
#include "base/file.h"
#include "output/metrics.h"
#include "version.h"

static const char *const collector_names[KS_COLLECTORS] = { "exits", "vcpu", "profile" };

static void write_collectors(const struct ks_health *health, struct ks_buf *out)
{
	struct ks_metric metric = ks_metric_begin(out, "kvmscope_collector_info", "gauge",
						  "1 for each collector, with what it reads.");

	for (size_t i = 0; i < KS_COLLECTORS; i++) {
		if (!health->sources[i])
			continue;

		KS_AUTO_FREE char *named = ks_metric_labels(NULL, "collector", collector_names[i]);
		KS_AUTO_FREE char *labels = ks_metric_labels(named, "source", health->sources[i]);

		ks_metric_count(metric, labels, 1);
	}
	metric = ks_metric_begin(out, "kvmscope_lost_events_total", "counter",
				 "Events that a collector missed, and that its figures lack.");
	for (size_t i = 0; i < KS_COLLECTORS; i++) {
		KS_AUTO_FREE char *labels = ks_metric_labels(NULL, "collector", collector_names[i]);

		ks_metric_count(metric, labels, health->lost_events[i]);
	}
}

static void write_responses(const struct ks_http_count *counts, struct ks_buf *out)
{
	struct ks_metric metric = ks_metric_begin(out, "kvmscope_http_requests_total", "counter",
						  "Requests that were answered, by status code.");

	for (; counts->status; counts++) {
		KS_AUTO_FREE char *code = ks_format("%d", counts->status);
		KS_AUTO_FREE char *labels = ks_metric_labels(NULL, "code", code);

		ks_metric_count(metric, labels, counts->responses);
	}
}

/* These metrics have the names that every Prometheus exporter uses. */
static void write_process(const struct ks_health *health, struct ks_buf *out)
{
	KS_AUTO_FREE char *pages = ks_read_text("/proc/self/statm");
	const char *resident = pages ? strchr(pages, ' ') : NULL;
	KS_SCOPED(ks_ints) fds = { 0 };

	ks_metric_seconds(ks_metric_begin(out, "process_start_time_seconds", "gauge",
					  "When the server started, since 1970."),
			  NULL, health->start_ns);
	ks_metric_seconds(ks_metric_begin(out, "process_cpu_seconds_total", "counter",
					  "CPU time of the server, without BPF and profiles."),
			  NULL, ks_clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	if (resident)
		ks_metric_count(ks_metric_begin(out, "process_resident_memory_bytes", "gauge",
						"Resident memory of the server."),
				NULL, strtoul(resident, NULL, 10) * (size_t)getpagesize());
	/* One of the descriptors is that of the listing itself. */
	if (ks_list_numbered(&fds, "/proc/self/fd"))
		ks_metric_count(ks_metric_begin(out, "process_open_fds", "gauge",
						"Open file descriptors of the server."),
				NULL, fds.len - 1);
}

void ks_health_write(const struct ks_health *health, const struct ks_http_count *responses,
		     struct ks_buf *out)
{
	KS_AUTO_FREE char *version = ks_metric_labels(NULL, "version", KS_VERSION);

	ks_metric_count(ks_metric_begin(out, "kvmscope_build_info", "gauge",
					"1, with the version of kvmscope."),
			version, 1);
	write_collectors(health, out);
	write_responses(responses, out);
	write_process(health, out);
}
