#include "serve/health.h"

#include "base/clock.h"
#include "base/file.h"
#include "capture/host/process.h"
#include "output/metrics.h"
#include "version.h"

static const char *const collector_names[KS_COLLECTORS] = { "exits", "vcpu", "profile", "slots",
							    "flight" };
static const char *const trigger_names[KS_DUMP_TRIGGERS] = { "stall", "steal", "signal" };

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

		ks_metric_count(metric, labels,
				health->workers[i]
					? ks_worker_status(health->workers[i])->lost_events
					: health->lost_events[i]);
	}
}

/* A worker that runs only on request is never down, and has no size to speak of. */
static void write_of_workers(const struct ks_health *health, struct ks_metric metric,
			     uint64_t (*value_of)(const struct ks_worker_status *), bool must_stay)
{
	for (size_t i = 0; i < KS_COLLECTORS; i++) {
		if (!health->workers[i])
			continue;

		const struct ks_worker_status *status = ks_worker_status(health->workers[i]);
		KS_AUTO_FREE char *labels = ks_metric_labels(NULL, "worker", status->name);

		if (status->stays || !must_stay)
			ks_metric_count(metric, labels, value_of(status));
	}
}

static uint64_t is_up(const struct ks_worker_status *status)
{
	return status->is_up;
}

static uint64_t resident_bytes_of(const struct ks_worker_status *status)
{
	return status->resident_bytes;
}

static uint64_t failures_of(const struct ks_worker_status *status)
{
	return status->failures;
}

static void write_workers(const struct ks_health *health, struct ks_buf *out)
{
	write_of_workers(health,
			 ks_metric_begin(out, "kvmscope_worker_up", "gauge",
					 "1 while a process that should always run is at work."),
			 is_up, true);
	write_of_workers(health,
			 ks_metric_begin(out, "kvmscope_worker_resident_bytes", "gauge",
					 "Resident memory of such a process."),
			 resident_bytes_of, true);
	write_of_workers(health,
			 ks_metric_begin(out, "kvmscope_worker_failures_total", "counter",
					 "How often a worker failed, died or hung."),
			 failures_of, false);
}

void ks_health_count_dump(struct ks_health *health, const struct ks_dump_report *dump)
{
	health->lost_dumps += dump->is_lost;
	for (size_t i = 0; i < KS_DUMP_TRIGGERS && !dump->is_lost; i++)
		health->dumps[i] +=
			!strncmp(dump->trigger, trigger_names[i], sizeof(dump->trigger));
}

static void write_dumps(const struct ks_health *health, struct ks_buf *out)
{
	struct ks_metric metric =
		ks_metric_begin(out, "kvmscope_dumps_total", "counter",
				"Dumps that the flight recorder wrote, by trigger.");

	for (size_t i = 0; i < KS_DUMP_TRIGGERS; i++) {
		KS_AUTO_FREE char *labels = ks_metric_labels(NULL, "trigger", trigger_names[i]);

		ks_metric_count(metric, labels, health->dumps[i]);
	}
	ks_metric_count(ks_metric_begin(out, "kvmscope_lost_dumps_total", "counter",
					"Dumps that could not be written."),
			NULL, health->lost_dumps);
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
	uint64_t resident_bytes = ks_resident_bytes(0);
	KS_SCOPED(ks_ints) fds = { 0 };

	ks_metric_seconds(ks_metric_begin(out, "process_start_time_seconds", "gauge",
					  "When the server started, since 1970."),
			  NULL, health->start_ns);
	ks_metric_seconds(ks_metric_begin(out, "process_cpu_seconds_total", "counter",
					  "CPU time of the server, without BPF and workers."),
			  NULL, ks_clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	if (resident_bytes)
		ks_metric_count(ks_metric_begin(out, "process_resident_memory_bytes", "gauge",
						"Resident memory of the server."),
				NULL, resident_bytes);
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
	write_workers(health, out);
	if (health->workers[KS_COLLECTOR_FLIGHT])
		write_dumps(health, out);
	write_responses(responses, out);
	write_process(health, out);
}
