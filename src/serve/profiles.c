#include "serve/profiles.h"

#include "base/text.h"
#include "serve/profile_worker.h"

#define DEFAULT_SECONDS 30 /* as in Go's own handler */
#define MAX_SECONDS 300
/* The worker gets this long to start, and to name a profile's samples. */
#define SILENCE_NS (120 * KS_NS_PER_S)

static int run(void *context, struct ks_channel *channel, struct ks_error *err)
{
	const struct ks_profiles *profiles = context;

	return ks_profile_worker_run(profiles->plan, profiles->filter, channel, err);
}

static void refuse(struct ks_profiles *profiles, const char *cause)
{
	KS_AUTO_FREE char *why = ks_format("no profile was taken: %s", cause);

	ks_http_refuse(KS_TAKE(profiles->client), KS_HTTP_FAILED, why);
}

static void send_order(struct ks_profiles *profiles)
{
	struct ks_error err;

	if (ks_worker_start(profiles->worker, &err))
		refuse(profiles, err.msg);
	else if (!ks_worker_send(profiles->worker, profiles->order))
		refuse(profiles, "its process does not answer; try again");
}

static void on_hangup(void *context)
{
	struct ks_profiles *profiles = context;

	profiles->client = NULL;
	if (ks_profile_worker_stays(profiles->plan))
		ks_worker_send(profiles->worker,
			       (struct ks_worker_order){ .kind = KS_ORDER_CANCEL });
	else
		ks_worker_stop(profiles->worker);
}

/* A profile may have been on its way when its client hung up. */
static void answer(struct ks_profiles *profiles, struct ks_span body)
{
	struct ks_buf bytes = { 0 };

	if (!profiles->client || ks_load_u64(body.data, false) != profiles->order.serial)
		return;

	struct ks_exchange *client = KS_TAKE(profiles->client);

	ks_buf_put(&bytes, body.data + sizeof(uint64_t), body.len - sizeof(uint64_t));
	ks_http_answer(&client, 1, KS_HTTP_OK, "application/octet-stream", &bytes);
	if (!ks_profile_worker_stays(profiles->plan))
		ks_worker_stop(profiles->worker);
}

static void on_message(void *context, enum ks_message_kind kind, struct ks_span body)
{
	struct ks_profiles *profiles = context;

	if (kind == KS_MESSAGE_PROFILE && body.len >= sizeof(uint64_t))
		answer(profiles, body);
	else if (kind == KS_MESSAGE_NOTE && body.len)
		ks_notes_add(profiles->notes, body.data[0], "%.*s", (int)body.len - 1,
			     (const char *)body.data + 1);
	else if (kind == KS_MESSAGE_GUESTS)
		profiles->on_guests(profiles->context, body);
}

static void on_end(void *context, const struct ks_error *failure)
{
	struct ks_profiles *profiles = context;

	if (failure)
		profiles->on_failure(profiles->context, profiles->worker, failure);
	if (profiles->client && failure)
		refuse(profiles, failure->msg);
	else if (profiles->client)
		send_order(profiles);
}

void ks_profiles_init(struct ks_profiles *profiles, struct event_base *base)
{
	const struct ks_worker_plan plan = {
		"profiler",
		run,
		on_message,
		on_end,
		profiles,
		.stays = ks_profile_worker_stays(profiles->plan),
		.silence_ns = SILENCE_NS,
	};

	profiles->worker = ks_worker_new(base, &plan);
}

void ks_profiles_fini(struct ks_profiles *profiles)
{
	ks_worker_free(profiles->worker);
}

static void begin(struct ks_profiles *profiles, struct ks_exchange *exchange, uint64_t seconds)
{
	profiles->client = exchange;
	profiles->order = (struct ks_worker_order){ KS_ORDER_PROFILE, profiles->order.serial + 1,
						    seconds * KS_NS_PER_S };
	send_order(profiles);
	if (profiles->client)
		ks_http_on_hangup(exchange, on_hangup, profiles);
}

void ks_profiles_get(struct ks_profiles *profiles, struct ks_exchange *exchange)
{
	KS_AUTO_FREE char *text = ks_http_parameter(exchange, "seconds");
	uint64_t seconds = DEFAULT_SECONDS;

	if (text && (!ks_parse_u64(text, 10, &seconds) || !seconds || seconds > MAX_SECONDS))
		ks_http_refuse(exchange, KS_HTTP_BAD_REQUEST,
			       "seconds takes a whole number from 1 to 300");
	else if (ks_http_is_head(exchange))
		ks_http_refuse(exchange, KS_HTTP_BAD_REQUEST, "a profile is taken only for GET");
	else if (profiles->client)
		ks_http_refuse(exchange, KS_HTTP_BUSY,
			       "another profile is being taken; try again when it is done");
	else
		begin(profiles, exchange, seconds);
}
