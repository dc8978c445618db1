#include "serve/server.h"

#include "base/clock.h"
#include "base/text.h"
#include "capture/record/recorder.h"
#include "output/metrics.h"

/* With no scrape, the source is still read this often: the kernel's maps have only so much room. */
#define READ_INTERVAL_NS (2 * KS_NS_PER_S)
/* After answering scrapes, the next ones wait as long as that took, and then share one answer. */
#define MAX_SCRAPE_PAUSE_NS KS_NS_PER_S

#define USUAL_PROFILE_SECONDS 30 /* as in Go's own handler */
/* For starting a profile, and for naming its samples. */
#define PROFILE_GRACE_NS (120 * KS_NS_PER_S)

static const struct ks_http_limits limits = {
	.connections = 64,
	.request_ns = 3 * KS_NS_PER_S,
	.response_ns = 30 * KS_NS_PER_S,
};

struct server {
	const struct ks_server_source *source;
	struct event_base *base;
	struct ks_http *http;
	struct event *news[KS_SERVER_FDS], *round, *reading;
	struct ks_series *series;
	struct ks_health health;

	KS_VEC(struct ks_exchange *) scrapes; /* that wait for the next reading */
	uint64_t next_scrape_ns;

	struct ks_job *profile;
	struct ks_exchange *profile_client;
	uint64_t profile_ns;

	int status;
	struct ks_error *err;
};

static void stop(struct server *server, int status)
{
	server->status = status;
	event_base_loopbreak(server->base);
}

/* ---- Collecting, and /metrics ---- */

static void on_work(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct server *server = context;
	int ret = server->source->work(server->source->context, server->err);

	if (ret)
		stop(server, KS_MIN(ret, 0));
	ks_loop_after(server->round, KS_ROUND_MS * KS_NS_PER_MS);
}

static void on_reading(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct server *server = context;
	const struct ks_server_source *source = server->source;
	uint64_t start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	int ret = source->read(source->context, server->series, &server->health, server->err);
	struct ks_buf text = { 0 };

	if (ret) {
		stop(server, ret);
		return;
	}
	ks_loop_after(server->reading, READ_INTERVAL_NS);
	if (!server->scrapes.len)
		return;
	ks_series_write(server->series, &text);
	ks_health_write(&server->health, ks_http_counts(server->http), &text);
	ks_http_answer(server->scrapes.items, server->scrapes.len, KS_METRICS_CONTENT_TYPE, &text);
	server->scrapes.len = 0;

	uint64_t end_ns = ks_clock_ns(CLOCK_MONOTONIC);

	server->next_scrape_ns = end_ns + KS_MIN(end_ns - start_ns, MAX_SCRAPE_PAUSE_NS);
}

static void get_metrics(struct server *server, struct ks_exchange *exchange)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (!server->scrapes.len)
		ks_loop_after(server->reading, KS_MAX(server->next_scrape_ns, now_ns) - now_ns);
	KS_VEC_PUSH(&server->scrapes, exchange);
}

/* ---- /debug/pprof/profile ---- */

static int take_profile(void *context, struct ks_job_result *out, struct ks_error *err)
{
	const struct server *server = context;

	return server->source->profile(server->source->context, server->profile_ns, out, err);
}

static void end_profile(void *context)
{
	ks_job_free(KS_TAKE(((struct server *)context)->profile));
}

static void refuse_profile(struct ks_exchange *exchange, const struct ks_error *err)
{
	KS_AUTO_FREE char *why = ks_format("no profile was taken: %s", err->msg);

	ks_http_refuse(exchange, KS_HTTP_FAILED, why);
}

static void on_profile(void *context, struct ks_job_result *result, const struct ks_error *err)
{
	struct server *server = context;

	if (result) {
		server->health.lost_events[KS_COLLECTOR_PROFILE] += result->lost_events;
		ks_http_answer(&server->profile_client, 1, "application/octet-stream",
			       &result->bytes);
	} else {
		refuse_profile(server->profile_client, err);
	}
	end_profile(server);
}

static void start_profile(struct server *server, struct ks_exchange *exchange, uint64_t seconds)
{
	struct ks_error err;

	server->profile_ns = seconds * KS_NS_PER_S;
	server->profile_client = exchange;

	const struct ks_job_plan plan = { take_profile, on_profile, server,
					  server->profile_ns + PROFILE_GRACE_NS };

	if (ks_job_start(server->base, &plan, &server->profile, &err))
		refuse_profile(exchange, &err);
	else
		ks_http_on_hangup(exchange, end_profile, server);
}

static void get_profile(struct server *server, struct ks_exchange *exchange)
{
	KS_AUTO_FREE char *text = ks_http_parameter(exchange, "seconds");
	uint64_t seconds = USUAL_PROFILE_SECONDS;

	if (!server->source->profile)
		ks_http_refuse(exchange, KS_HTTP_NOT_FOUND,
			       "this server was started with --no-profiles");
	else if (text && (!ks_parse_u64(text, 10, &seconds) || !seconds ||
			  seconds > KS_MAX_PROFILE_SECONDS))
		ks_http_refuse(exchange, KS_HTTP_BAD_REQUEST,
			       "seconds takes a whole number from 1 to 300");
	else if (ks_http_is_head(exchange))
		ks_http_refuse(exchange, KS_HTTP_BAD_REQUEST, "a profile is taken only for GET");
	else if (server->profile)
		ks_http_refuse(exchange, KS_HTTP_BUSY,
			       "another profile is being taken; try again when it is done");
	else
		start_profile(server, exchange, seconds);
}

/* ---- The server ---- */

static void get_index(struct server *server, struct ks_exchange *exchange)
{
	struct ks_buf text = { 0 };

	ks_buf_format(&text, "kvmscope serves:\n/metrics\n%s",
		      server->source->profile ? "/debug/pprof/profile?seconds=N\n" : "");
	ks_http_answer(&exchange, 1, "text/plain; charset=utf-8", &text);
}

static const struct {
	const char *path;
	void (*get)(struct server *, struct ks_exchange *);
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

static void server_fini(struct server *server)
{
	ks_job_free(server->profile);
	ks_http_free(server->http);
	for (size_t i = 0; i < KS_SERVER_FDS; i++)
		if (server->news[i])
			event_free(server->news[i]);
	event_free(server->round);
	event_free(server->reading);
	event_base_free(server->base);
	ks_series_free(server->series);
	free(server->scrapes.items);
}

int ks_serve(int listener, const struct ks_filter *filter, const struct ks_server_source *source,
	     struct ks_error *err)
{
	struct event_base *base = event_base_new();

	if (!base)
		return ks_fail(err, -EIO, "cannot wait for events; raise `ulimit -n`");

	KS_SCOPED(server) server = { source, base, .series = ks_series_new(filter), .err = err };

	server.health.start_ns = ks_clock_ns(CLOCK_REALTIME);
	server.http =
		ks_http_new(base, listener, limits, (struct ks_http_handler){ route, &server });
	server.round = ks_loop_event(base, -1, 0, on_work, &server);
	server.reading = ks_loop_event(base, -1, 0, on_reading, &server);
	for (size_t i = 0; i < KS_SERVER_FDS; i++) {
		if (source->fds[i] < 0)
			continue;
		server.news[i] =
			ks_loop_event(base, source->fds[i], EV_READ | EV_PERSIST, on_work, &server);
		event_add(server.news[i], NULL);
	}
	ks_loop_after(server.round, 0);
	ks_loop_after(server.reading, 0);
	if (event_base_dispatch(base) < 0)
		return ks_fail(err, ks_errno(), "cannot wait for events: %m");
	return server.status;
}
