#include "serve/server.h"

#include "base/clock.h"
#include "base/text.h"
#include "live/exit_meter.h"
#include "live/timed_profile.h"
#include "live/vcpu_meter.h"
#include "output/metrics.h"
#include "output/pprof.h"
#include "serve/health.h"
#include "serve/job.h"
#include "serve/series.h"

/* The meters are read this often even with no scrape, because the BPF maps have limited room. */
#define READ_INTERVAL_NS (2 * KS_NS_PER_S)
/* After an answer, the next scrapes wait as long as it took, up to this, and share one answer. */
#define MAX_SCRAPE_PAUSE_NS KS_NS_PER_S

#define DEFAULT_PROFILE_SECONDS 30 /* as in Go's own handler */
#define MAX_PROFILE_SECONDS 300
/* A profile gets this much extra time to start, and to name its samples. */
#define PROFILE_GRACE_NS (120 * KS_NS_PER_S)

static const struct ks_http_limits limits = {
	.connections = 64,
	.request_ns = 3 * KS_NS_PER_S,
	.response_ns = 30 * KS_NS_PER_S,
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

	struct ks_job *profile;
	struct ks_exchange *profile_client;
	uint64_t profile_ns;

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

static void add_interval(struct ks_server *server)
{
	const struct ks_exit_reading *exits = ks_exit_meter_latest(server->exits);

	ks_series_follow(server->series, &server->live->vms, ks_clock_ns(CLOCK_MONOTONIC));
	ks_series_add_exits(server->series, &exits->table, ks_exit_meter_names(server->exits));
	server->health.lost_events[KS_COLLECTOR_EXITS] += exits->lost_events;
	if (!server->vcpus)
		return;

	const struct ks_budget *budget = ks_vcpu_meter_latest(server->vcpus);

	ks_series_add_budget(server->series, budget);
	server->health.lost_events[KS_COLLECTOR_VCPU] += budget->lost_events;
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

/* ---- /debug/pprof/profile ---- */

static int take_profile(void *context, struct ks_job_result *out, struct ks_error *err)
{
	const struct ks_server *server = context;
	/* The child has closed the server's descriptors, so it needs a list of VMs of its own. */
	KS_SCOPED(ks_live) live = { .notes = &out->notes, .filter = server->live->filter };
	KS_AUTO(ks_stacks) stacks = NULL;

	KS_TRY(ks_timed_profile(&live, server->options->profiles, server->profile_ns, &stacks,
				&out->lost_events, err));
	ks_render_pprof(&out->bytes, stacks);
	return 0;
}

static void end_profile(void *context)
{
	ks_job_free(KS_TAKE(((struct ks_server *)context)->profile));
}

static void refuse_profile(struct ks_exchange *exchange, const struct ks_error *err)
{
	KS_AUTO_FREE char *why = ks_format("no profile was taken: %s", err->msg);

	ks_http_refuse(exchange, KS_HTTP_FAILED, why);
}

static void on_profile(void *context, struct ks_job_result *result, const struct ks_error *err)
{
	struct ks_server *server = context;

	if (result) {
		server->health.lost_events[KS_COLLECTOR_PROFILE] += result->lost_events;
		KS_VEC_FOR_EACH(note, &result->notes.list)
			ks_notes_add(server->options->profile_notes, note->level, "%s", note->text);
		ks_http_answer(&server->profile_client, 1, KS_HTTP_OK, "application/octet-stream",
			       &result->bytes);
	} else {
		refuse_profile(server->profile_client, err);
	}
	end_profile(server);
}

static void start_profile(struct ks_server *server, struct ks_exchange *exchange, uint64_t seconds)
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

static void get_profile(struct ks_server *server, struct ks_exchange *exchange)
{
	KS_AUTO_FREE char *text = ks_http_parameter(exchange, "seconds");
	uint64_t seconds = DEFAULT_PROFILE_SECONDS;

	if (!server->options->profiles)
		ks_http_refuse(exchange, KS_HTTP_NOT_FOUND,
			       "this server was started with --no-profiles");
	else if (text &&
		 (!ks_parse_u64(text, 10, &seconds) || !seconds || seconds > MAX_PROFILE_SECONDS))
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

static void get_index(struct ks_server *server, struct ks_exchange *exchange)
{
	struct ks_buf text = { 0 };

	ks_buf_format(&text, "kvmscope serves:\n/metrics\n%s",
		      server->options->profiles ? "/debug/pprof/profile?seconds=N\n" : "");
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
	ks_job_free(server->profile);
	ks_http_free(server->http);
	KS_VEC_FOR_EACH(wait, &server->waits)
		event_free(*wait);
	event_free(server->round);
	event_free(server->reading);
	event_base_free(server->base);
	ks_series_free(server->series);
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

	*server = (struct ks_server){ options, live, .base = base,
				      .series = ks_series_new(live->filter) };
	server->health.start_ns = ks_clock_ns(CLOCK_REALTIME);
	server->http = ks_http_new(base, options->listener, limits,
				   (struct ks_http_handler){ route, server });
	server->round = ks_loop_event(base, -1, 0, on_work, server);
	server->reading = ks_loop_event(base, -1, 0, on_reading, server);
	KS_TRY(add_meters(server, err));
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
