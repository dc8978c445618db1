#include "serve/server.h"

#include "base/clock.h"
#include "live/exit_meter.h"
#include "live/judge.h"
#include "live/vcpu_meter.h"
#include "output/metrics.h"
#include "serve/health.h"
#include "serve/profile_worker.h"
#include "serve/profiles.h"
#include "serve/series.h"

/* The meters are read this often even with no scrape, because the BPF maps have limited room. */
#define READ_INTERVAL_NS (2 * KS_NS_PER_S)
/* After an answer, the next scrapes wait as long as it took, up to this, and share one answer. */
#define MAX_SCRAPE_PAUSE_NS KS_NS_PER_S

/* A dump may be large and its disk slow. */
#define FLIGHT_SILENCE_NS (600 * KS_NS_PER_S)
#define FLIGHT_ENDING_NS (30 * KS_NS_PER_S)

static const struct ks_http_limits limits = {
	.connections = 64,
	.request_ns = 3 * KS_NS_PER_S,
	.response_ns = 30 * KS_NS_PER_S,
	.closing_ns = KS_NS_PER_S,
};

struct ks_server {
	const struct ks_server_options *options;
	struct ks_live *live;
	struct ks_meter *exits, *vcpus; /* @vcpus may be NULL */
	struct event_base *base;
	struct ks_http *http;
	KS_VEC(struct event *) waits; /* one for each of live->waits */
	struct event *round, *reading;
	struct ks_series *series;
	struct ks_health health;

	KS_VEC(struct ks_exchange *) scrapes; /* waiting for the next reading */
	uint64_t next_scrape_ns;

	struct ks_paging_watch *paging;
	struct ks_judge judge;
	uint64_t span_end_ns; /* of those two; 0 before the first reading */

	struct ks_profiles profiles;
	struct ks_worker *flight; /* may be NULL */

	int status; /* of the meters in this turn */
	struct ks_error *err;
};

/* ---- Collecting, and /metrics ---- */

static void on_work(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_server *server = context;

	server->status = ks_live_work(server->live, server->err);
	if (server->status)
		event_base_loopbreak(server->base);
	ks_loop_after(server->round, KS_ROUND_MS * KS_NS_PER_MS);
}

/* The first span ends at once. It only gives the counters their start. */
static void end_span(struct ks_server *server, uint64_t now_ns)
{
	const struct ks_paging_reading *paging =
		ks_paging_watch_read(server->paging, &server->judge.budget);

	ks_series_add_paging(server->series, paging);
	server->health.lost_events[KS_COLLECTOR_SLOTS] += paging->lost_events;
	if (server->span_end_ns)
		ks_judge_decide(&server->judge, paging, ks_series_add_case, server->series);
	ks_judge_fini(&server->judge);
	server->span_end_ns = now_ns + KS_JUDGED_SPAN_NS;
}

static void add_interval(struct ks_server *server)
{
	const struct ks_exit_reading *exits = ks_exit_meter_latest(server->exits);
	const struct ks_key_names *names = ks_exit_meter_names(server->exits);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	ks_series_follow(server->series, &server->live->vms, now_ns);
	if (server->vcpus) {
		const struct ks_budget *budget = ks_vcpu_meter_latest(server->vcpus);

		ks_series_add_budget(server->series, budget);
		ks_judge_add(&server->judge, budget, &exits->table, names);
		server->health.lost_events[KS_COLLECTOR_VCPU] += budget->lost_events;
	}
	ks_series_add_exits(server->series, &exits->table, names);
	server->health.lost_events[KS_COLLECTOR_EXITS] += exits->lost_events;
	ks_paging_watch_work(server->paging);
	if (now_ns >= server->span_end_ns)
		end_span(server, now_ns);
}

static void on_reading(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_server *server = context;
	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	struct ks_buf text = { 0 };

	server->status = ks_live_read(server->live, false, server->err);
	if (server->status) {
		event_base_loopbreak(server->base);
		return;
	}
	add_interval(server);
	ks_loop_after(server->reading, READ_INTERVAL_NS);
	if (!server->scrapes.len)
		return;
	ks_series_write(server->series, &text);
	ks_health_write(&server->health, ks_http_counts(server->http), &text);
	ks_http_answer(server->scrapes.items, server->scrapes.len, KS_HTTP_OK,
		       KS_METRICS_CONTENT_TYPE, &text);
	server->scrapes.len = 0;

	uint64_t end_ns = ks_clock_ns(CLOCK_MONOTONIC);

	server->next_scrape_ns = end_ns + KS_MIN(end_ns - start_ns, MAX_SCRAPE_PAUSE_NS);
}

static void get_metrics(struct ks_server *server, struct ks_exchange *exchange)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!server->scrapes.len)
		ks_loop_after(server->reading, KS_MAX(server->next_scrape_ns, now_ns) - now_ns);
	KS_VEC_PUSH(&server->scrapes, exchange);
}

/* ---- The workers ---- */

static void on_guests(void *context, struct ks_span reports)
{
	struct ks_server *server = context;
	struct ks_guest_report report;

	for (size_t at = 0; reports.len - at >= sizeof(report); at += sizeof(report)) {
		memcpy(&report, reports.data + at, sizeof(report));

		const struct ks_vm *vm = ks_vms_find(&server->live->vms, report.pid);

		ks_series_add_report(server->series, &report);
		if (server->vcpus && vm && vm->start_time_ns == report.start_time_ns)
			ks_judge_add_report(&server->judge, vm, &report);
	}
}

static void log_failure(void *context, const struct ks_worker *worker, const struct ks_error *err)
{
	const struct ks_worker_status *status = ks_worker_status(worker);

	ks_warn(((const struct ks_server *)context)->options->log, "the worker '%s' failed%s: %s",
		status->name, status->stays ? ", and will be started again" : "", err->msg);
}

static int fly(void *context, struct ks_channel *channel, struct ks_error *err)
{
	const struct ks_server_options *options = ((const struct ks_server *)context)->options;

	return options->fly(options->flight_context, channel, err);
}

static void on_flight_message(void *context, enum ks_message_kind kind, struct ks_span body)
{
	struct ks_server *server = context;
	struct ks_dump_report dump;

	if (kind == KS_MESSAGE_GUESTS)
		on_guests(server, body);
	if (kind != KS_MESSAGE_DUMP || body.len != sizeof(dump))
		return;
	memcpy(&dump, body.data, sizeof(dump));
	ks_health_count_dump(&server->health, &dump);
}

static void on_flight_end(void *server, const struct ks_error *failure)
{
	if (failure)
		log_failure(server, ((const struct ks_server *)server)->flight, failure);
}

bool ks_server_request_dump(struct ks_server *server)
{
	return server->flight &&
	       ks_worker_send(server->flight, (struct ks_worker_order){ .kind = KS_ORDER_DUMP });
}

static void add_workers(struct ks_server *server)
{
	const struct ks_server_options *options = server->options;
	const struct ks_worker_plan flight = {
		"flight",
		fly,
		on_flight_message,
		on_flight_end,
		server,
		.stays = true,
		.silence_ns = FLIGHT_SILENCE_NS,
		.ending_ns = FLIGHT_ENDING_NS,
	};

	server->profiles = (struct ks_profiles){
		options->profiles, server->live->filter, options->profile_notes,
		on_guests,	   log_failure,		 .context = server
	};
	if (!options->no_profiles || ks_profile_worker_stays(options->profiles))
		ks_profiles_init(&server->profiles, server->base);
	if (options->fly)
		server->flight = ks_worker_new(server->base, &flight);
	server->health.workers[KS_COLLECTOR_PROFILE] = server->profiles.worker;
	server->health.workers[KS_COLLECTOR_FLIGHT] = server->flight;
}

/* ---- The server ---- */

static void get_profile(struct ks_server *server, struct ks_exchange *exchange)
{
	if (server->options->no_profiles)
		ks_http_refuse(exchange, KS_HTTP_NOT_FOUND,
			       "this server was started with --no-profiles");
	else
		ks_profiles_get(&server->profiles, exchange);
}

static void get_index(struct ks_server *server, struct ks_exchange *exchange)
{
	struct ks_buf text = { 0 };

	ks_buf_format(&text, "kvmscope serves:\n/metrics\n%s",
		      server->options->no_profiles ? "" : "/debug/pprof/profile?seconds=N\n");
	ks_http_answer(&exchange, 1, KS_HTTP_OK, "text/plain; charset=utf-8", &text);
}

static const struct {
	const char *path;
	void (*get)(struct ks_server *, struct ks_exchange *);
} routes[] = {
	{ "/", get_index },
	{ "/metrics", get_metrics },
	{ "/debug/pprof/profile", get_profile },
};

static void route(void *server, struct ks_exchange *exchange, const char *path)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(routes); i++) {
		if (!strcmp(path, routes[i].path)) {
			routes[i].get(server, exchange);
			return;
		}
	}
	ks_http_refuse(exchange, KS_HTTP_NOT_FOUND, "there is no such route; / lists them");
}

void ks_server_free(struct ks_server *server)
{
	if (!server)
		return;
	ks_http_free(server->http);
	ks_profiles_fini(&server->profiles);
	ks_worker_free(server->flight);
	KS_VEC_FOR_EACH(wait, &server->waits)
		event_free(*wait);
	event_free(server->round);
	event_free(server->reading);
	event_base_free(server->base);
	ks_series_free(server->series);
	ks_paging_watch_free(server->paging);
	ks_judge_fini(&server->judge);
	free(server->waits.items);
	free(server->scrapes.items);
	free(server);
}

static int add_meters(struct ks_server *server, struct ks_error *err)
{
	static const struct ks_exit_meter_options by_reason;

	KS_TRY(ks_live_add(server->live, &ks_exit_meter, &by_reason, &server->exits, err));
	server->health.sources[KS_COLLECTOR_EXITS] = ks_meter_source(server->exits);
	if (server->options->no_vcpu_time)
		return 0;
	KS_TRY(ks_live_add(server->live, &ks_vcpu_meter, NULL, &server->vcpus, err));
	server->health.sources[KS_COLLECTOR_VCPU] = ks_meter_source(server->vcpus);
	return 0;
}

int ks_server_open(struct ks_live *live, const struct ks_server_options *options,
		   struct ks_server **out, struct ks_error *err)
{
	struct event_base *base = event_base_new();

	if (!base)
		return ks_fail(err, -EIO, "cannot wait for events; raise `ulimit -n`");

	KS_AUTO(ks_server) server = KS_NEW(struct ks_server);

	*server = (struct ks_server){
		options, live, .base = base,
		.series = ks_series_new(live->filter, ks_profile_worker_stays(options->profiles))
	};
	server->health.start_ns = ks_clock_ns(CLOCK_REALTIME);
	server->http = ks_http_new(base, options->listener, limits,
				   (struct ks_http_handler){ route, server });
	server->round = ks_loop_event(base, -1, 0, on_work, server);
	server->reading = ks_loop_event(base, -1, 0, on_reading, server);
	KS_TRY(add_meters(server, err));
	server->paging = ks_paging_watch_new(live, !live->no_bpf && !options->no_kprobes);
	add_workers(server);
	KS_VEC_FOR_EACH(wait, &live->waits) {
		struct event *event =
			ks_loop_event(base, wait->fd, EV_READ | EV_PERSIST, on_work, server);

		event_add(event, NULL);
		KS_VEC_PUSH(&server->waits, event);
	}
	ks_loop_after(server->round, 0);
	ks_loop_after(server->reading, 0);
	*out = KS_TAKE(server);
	return 0;
}

int ks_server_turn(struct ks_server *server, struct ks_error *err)
{
	server->err = err;
	if (event_base_loop(server->base, EVLOOP_ONCE) < 0)
		return ks_fail(err, ks_errno(), "cannot wait for events: %m");
	return server->status;
}
