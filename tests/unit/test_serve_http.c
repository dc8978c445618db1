/* The HTTP server and its workers, on a loopback port. Clients and server share one thread. */
#include "helpers.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "serve/address.h"
#include "serve/http.h"
#include "serve/worker.h"

#define CONNECTIONS 4
#define LONG_NS (500 * KS_NS_PER_S)
#define SHORT_NS (50 * KS_NS_PER_MS)
#define LARGE_BYTES ((size_t)32 << 20)

struct rig {
	struct event_base *base;
	struct ks_address address;
	int listener;
	struct ks_http *http;
	size_t held, hangups;
	struct ks_buf answer;
};

static void count_hangup(void *rig)
{
	((struct rig *)rig)->hangups++;
}

static void handle(void *context, struct ks_exchange *exchange, const char *path)
{
	KS_AUTO_FREE char *value = ks_http_parameter(exchange, "n");
	struct rig *rig = context;
	struct ks_buf body = { 0 };

	if (!strcmp(path, "/hold")) {
		rig->held++;
		ks_http_on_hangup(exchange, count_hangup, rig);
		return;
	}
	if (!strcmp(path, "/large"))
		memset(ks_buf_zeroes(&body, LARGE_BYTES), 'x', LARGE_BYTES);
	ks_buf_format(&body, "%s n=%s", path, value ?: "none");
	ks_http_answer(&exchange, 1, KS_HTTP_OK, "text/plain", &body);
}

static void rig_init(struct rig *rig, uint64_t request_ns, uint64_t response_ns)
{
	*rig = (struct rig){ .base = event_base_new() };
	assert_int_equal(ks_address_parse("0", &rig->address, NULL), 0);
	assert_true(ks_address_is_loopback(&rig->address));
	rig->listener = ks_address_listen(&rig->address, NULL);
	assert_true(rig->listener >= 0);
	rig->http = ks_http_new(
		rig->base, rig->listener,
		(struct ks_http_limits){ CONNECTIONS, request_ns, response_ns, LONG_NS },
		(struct ks_http_handler){ handle, rig });
}

static void rig_fini(struct rig *rig)
{
	ks_http_free(rig->http);
	close(rig->listener);
	event_base_free(rig->base);
	ks_buf_fini(&rig->answer);
}

static void turn(struct rig *rig)
{
	event_base_loop(rig->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

static int client(struct rig *rig, const char *text)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	assert_int_equal(connect(fd, &rig->address.any, sizeof(rig->address.v4)), 0);
	assert_int_equal(ks_write_all(fd, text, strlen(text)), 0);
	turn(rig);
	return fd;
}

/* All that comes until the server closes. It closes @fd. */
static const char *answer(struct rig *rig, int fd)
{
	char part[1 << 16];

	rig->answer.len = 0;
	for (ssize_t size; (size = recv(fd, part, sizeof(part), MSG_DONTWAIT)); turn(rig)) {
		if (size > 0)
			ks_buf_put(&rig->answer, part, (size_t)size);
		else if (errno != EAGAIN)
			break;
	}
	close(fd);
	return ks_buf_text(&rig->answer);
}

static long status(struct rig *rig, int fd)
{
	const char *text = answer(rig, fd);

	assert_true(ks_starts_with(text, "HTTP/1."));
	return strtol(text + strlen("HTTP/1.1 "), NULL, 10);
}

static size_t open_fds(void)
{
	KS_SCOPED(ks_ints) fds = { 0 };

	assert_true(ks_list_numbered(&fds, "/proc/self/fd"));
	return fds.len;
}

TEST(each_request_gets_its_status)
{
	static const struct {
		const char *text, *end;
		long status;
	} cases[] = {
		{ "GET /a HTTP/1.1\r\nHost: h\r\n\r\n", "\r\n\r\n/a n=none", 200 },
		{ "GET /a?nn=1&x&n=%35&n=6 HTTP/1.0\n\n", "/a n=5", 200 },
		{ "GET http://h:1/a?n HTTP/1.1\r\nContent-Length: 0\r\n\r\n", "/a n=", 200 },
		{ "GET /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\n", "/a n=none", 200 },
		{ "HEAD /a HTTP/1.1\r\n\r\n", "\r\n\r\n", 200 },
		{ "POST /a HTTP/1.1\r\n\r\n", "use GET or HEAD\n", 405 },
		{ "GET /a HTTP/1.1\r\ncontent-length: 10\r\n\r\n", "send no body\n", 413 },
		{ "GET /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n", "no body\n", 413 },
		{ "HEAD /a HTTP/1.1\r\nContent-Length: 1\r\n\r\n", "\r\n\r\n", 413 },
		{ "CONNECT a:1 HTTP/1.1\r\n\r\nGET /a HTTP/1.1\r\n\r\n", "or HEAD\n", 405 },
		{ "BREW /a HTTP/1.1\r\n\r\n", "use GET or HEAD\n", 405 },
		{ "GET /a HTTP/1.2\r\n\r\n", "HTTP/1.1\n", 400 },
		{ "nonsense\n\n", "HTTP/1.1\n", 400 },
	};
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);
	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		assert_int_equal(status(&rig, client(&rig, cases[i].text)), cases[i].status);
		assert_true(ks_ends_with(ks_buf_text(&rig.answer), cases[i].end));
	}
	assert_int_equal(ks_http_counts(rig.http)->responses, 5);
}

TEST(a_request_may_come_in_parts_but_has_a_largest_size)
{
	int padding = KS_MAX_REQUEST_BYTES - (int)strlen("GET / HTTP/1.1\nA:\n\n");
	KS_AUTO_FREE char *largest = ks_format("GET / HTTP/1.1\nA:%*s\n", padding, "");
	KS_AUTO_FREE char *larger = ks_format("GET / HTTP/1.1\nA:%*s\n\n", padding + 1, "");
	KS_AUTO_FREE char *endless = ks_format("GET /%09000d", 0);
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);

	int fd = client(&rig, largest);

	turn(&rig);
	assert_int_equal(write(fd, "\n", 1), 1);
	assert_int_equal(status(&rig, fd), 200);
	assert_int_equal(status(&rig, client(&rig, larger)), 431);
	assert_int_equal(status(&rig, client(&rig, endless)), 431);
	fd = client(&rig, largest);
	shutdown(fd, SHUT_WR);
	assert_int_equal(status(&rig, fd), 400);
}

TEST(a_refused_client_may_finish_sending)
{
	static const char part[4096];
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);

	int fd = client(&rig, "HEAD / HTTP/1.1\nContent-Length: 999999\n\n");

	for (int i = 0; i < 10; i++) {
		assert_int_equal(write(fd, part, sizeof(part)), sizeof(part));
		turn(&rig);
	}
	assert_int_equal(status(&rig, fd), 413);
}

TEST(a_trickle_does_not_renew_the_deadline)
{
	KS_SCOPED(rig) rig;
	char byte;

	rig_init(&rig, SHORT_NS, LONG_NS);

	int fd = client(&rig, "GET /");

	while (recv(fd, &byte, 1, MSG_DONTWAIT | MSG_PEEK) < 0) {
		assert_int_equal(write(fd, "a", 1), 1);
		usleep(1000);
		turn(&rig);
	}
	assert_int_equal(status(&rig, fd), 408);
}

TEST(idle_connections_make_room_for_a_request)
{
	KS_SCOPED(rig) rig;
	int idle[5 * CONNECTIONS];

	rig_init(&rig, LONG_NS, LONG_NS);

	size_t before = open_fds();

	for (size_t i = 0; i < KS_ARRAY_LEN(idle); i++)
		idle[i] = client(&rig, "");
	assert_true(open_fds() <= before + KS_ARRAY_LEN(idle) + CONNECTIONS);
	assert_int_equal(status(&rig, client(&rig, "GET / HTTP/1.1\n\n")), 200);
	assert_int_equal(status(&rig, idle[0]), 503);
	for (size_t i = 1; i < KS_ARRAY_LEN(idle); i++)
		close(idle[i]);
}

TEST(requests_in_hand_keep_their_place_until_they_hang_up)
{
	KS_SCOPED(rig) rig;
	int held[CONNECTIONS];

	rig_init(&rig, LONG_NS, LONG_NS);
	for (size_t i = 0; i < CONNECTIONS; i++)
		held[i] = client(&rig, "GET /hold HTTP/1.1\n\n");
	while (rig.held < CONNECTIONS)
		turn(&rig);
	assert_int_equal(write(held[0], "more\n\n", 6), 6);
	assert_int_equal(status(&rig, client(&rig, "")), 503);
	for (size_t i = 0; i < CONNECTIONS; i++)
		close(held[i]);
	while (rig.hangups < CONNECTIONS)
		turn(&rig);
	assert_int_equal(status(&rig, client(&rig, "GET / HTTP/1.1\n\n")), 200);
}

TEST(a_large_answer_arrives_whole)
{
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);

	const char *text = answer(&rig, client(&rig, "GET /large HTTP/1.1\n\n"));

	assert_int_equal(strspn(strstr(text, "\r\n\r\n") + 4, "x"), LARGE_BYTES);
	assert_true(ks_ends_with(text, "x/large n=none"));
}

TEST(a_client_that_does_not_read_is_dropped)
{
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, SHORT_NS);

	size_t before = open_fds();
	int fd = client(&rig, "GET /large HTTP/1.1\n\n");

	while (!ks_http_counts(rig.http)->responses || open_fds() > before + 1)
		turn(&rig);
	assert_true(strlen(answer(&rig, fd)) < LARGE_BYTES);
}

/* ---- Workers ---- */

enum behaviour { SUCCEED, FAIL, DIE, HANG, GROW };

#define ANSWER_BYTES 300000

struct trial {
	enum behaviour behaviour;
	struct ks_worker *worker;
	struct ks_notes notes;
	char *outcome;
};

static int work(void *trial, struct ks_channel *channel, struct ks_error *err)
{
	static uint8_t bytes[ANSWER_BYTES];
	struct ks_worker_order order;
	struct ks_notes notes = { 0 };

	switch (((struct trial *)trial)->behaviour) {
	case SUCCEED:
		while (!ks_channel_take_order(channel, &order))
			usleep(1000);
		/* The standard three, the two pipes, and the folder that lists them. */
		ks_channel_beat(channel, open_fds());
		ks_detail(&notes, "first");
		ks_warn(&notes, "second");
		ks_channel_send_notes(channel, &notes);
		ks_channel_send(channel, KS_MESSAGE_PROFILE, bytes, order.serial);
		return pause();
	case FAIL:
		return ks_fail(err, -EIO, "no luck");
	case DIE:
		return raise(SIGKILL);
	case GROW:
		for (int step = 0; step < 8; step++) {
			ks_channel_renew_if_grown(channel, 0);
			if (mmap(NULL, LARGE_BYTES, PROT_READ | PROT_WRITE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) == MAP_FAILED)
				break;
		}
		return 0;
	default:
		return pause();
	}
}

static void on_message(void *context, enum ks_message_kind kind, struct ks_span body)
{
	struct trial *trial = context;
	const struct ks_worker_status *status = ks_worker_status(trial->worker);

	if (kind == KS_MESSAGE_NOTE) {
		assert_true(body.len > 1 && !body.data[body.len - 1]);
		ks_notes_add(&trial->notes, body.data[0], "%s", (const char *)body.data + 1);
		return;
	}
	assert_int_equal(kind, KS_MESSAGE_PROFILE);
	assert_int_equal(trial->notes.list.len, 2);
	assert_int_equal(trial->notes.list.items[0].level, KS_NOTE_DETAIL);
	assert_string_equal(trial->notes.list.items[1].text, "second");
	ks_notes_fini(&trial->notes);
	assert_true(status->is_up && status->resident_bytes);
	trial->outcome = ks_format("%zu %d", body.len, (int)status->lost_events);
	ks_worker_stop(trial->worker);
}

static void on_end(void *trial, const struct ks_error *failure)
{
	((struct trial *)trial)->outcome = ks_strdup(failure ? failure->msg : "renewed");
}

static void expect_outcome(struct rig *rig, struct trial *trial, const char *outcome)
{
	while (!trial->outcome)
		event_base_loop(rig->base, EVLOOP_ONCE);
	assert_string_equal(trial->outcome, outcome);
	free(KS_TAKE(trial->outcome));
}

TEST(a_worker_tells_how_it_ended_and_leaves_nothing_behind)
{
	static const char *const outcomes[] = {
		[SUCCEED] = "300000 6",
		[FAIL] = "no luck",
		[DIE] = "its process died: Killed",
		[HANG] = "its process took too long, and was stopped",
		[GROW] = "renewed",
	};
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);

	size_t before = open_fds();

	for (enum behaviour behaviour = SUCCEED; behaviour <= GROW; behaviour++) {
		struct trial trial = { .behaviour = behaviour };
		struct ks_worker_plan plan = {
			"test", work,	on_message,
			on_end, &trial, .silence_ns = behaviour == HANG ? SHORT_NS : LONG_NS
		};

		trial.worker = ks_worker_new(rig.base, &plan);
		assert_int_equal(ks_worker_start(trial.worker, NULL), 0);
		ks_worker_send(trial.worker, (struct ks_worker_order){ .serial = ANSWER_BYTES });
		expect_outcome(&rig, &trial, outcomes[behaviour]);
		assert_false(ks_worker_status(trial.worker)->is_up);
		assert_int_equal(ks_worker_status(trial.worker)->failures,
				 behaviour != SUCCEED && behaviour != GROW);
		ks_worker_free(trial.worker);
	}
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
	assert_int_equal(open_fds(), before);
}

TEST(a_worker_that_stays_is_started_again)
{
	struct trial trial = { .behaviour = FAIL };
	const struct ks_worker_plan plan = { "test", work,	    on_message,		  on_end,
					     &trial, .stays = true, .silence_ns = LONG_NS };
	KS_SCOPED(rig) rig;

	rig_init(&rig, LONG_NS, LONG_NS);
	trial.worker = ks_worker_new(rig.base, &plan);
	expect_outcome(&rig, &trial, "no luck");
	trial.behaviour = DIE;
	expect_outcome(&rig, &trial, "its process died: Killed");
	ks_worker_free(trial.worker);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_gets_its_status),
		cmocka_unit_test(a_request_may_come_in_parts_but_has_a_largest_size),
		cmocka_unit_test(a_refused_client_may_finish_sending),
		cmocka_unit_test(a_trickle_does_not_renew_the_deadline),
		cmocka_unit_test(idle_connections_make_room_for_a_request),
		cmocka_unit_test(requests_in_hand_keep_their_place_until_they_hang_up),
		cmocka_unit_test(a_large_answer_arrives_whole),
		cmocka_unit_test(a_client_that_does_not_read_is_dropped),
		cmocka_unit_test(a_worker_tells_how_it_ended_and_leaves_nothing_behind),
		cmocka_unit_test(a_worker_that_stays_is_started_again),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
