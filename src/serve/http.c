#include "serve/http.h"

#include <assert.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/text.h"

/* More wait for the next turn of the loop, so that a flood cannot keep other work from its turn. */
#define ACCEPTS_PER_TURN 8
#define ACCEPT_PAUSE_NS (100 * KS_NS_PER_MS)
#define CLOSING_NS KS_NS_PER_S

/* In the order in which connections make room for a new one. */
enum stage {
	/* Closing with bytes unread resets a connection, and the client may lose its answer. */
	CLOSING,
	READING,
	WRITING,
	HANDLED, /* these never make room */
};

struct body {
	struct ks_buf bytes;
	size_t users;
};

struct ks_exchange {
	struct ks_http *http;
	int fd;
	enum stage stage;
	struct event *readable, *writable, *deadline;

	char input[KS_MAX_REQUEST_BYTES];
	size_t input_size;
	struct ks_request request;
	void (*on_hangup)(void *context);
	void *hangup_context;

	struct ks_buf head;
	struct body *body;
	size_t sent; /* of both */
};

static const struct {
	enum ks_http_status status;
	const char *phrase, *fields;
} statuses[] = {
	{ KS_HTTP_OK, "OK", "" },
	{ KS_HTTP_BAD_REQUEST, "Bad Request", "" },
	{ KS_HTTP_NOT_FOUND, "Not Found", "" },
	{ KS_HTTP_BAD_METHOD, "Method Not Allowed", "Allow: GET, HEAD\r\n" },
	{ KS_HTTP_TIMEOUT, "Request Timeout", "" },
	{ KS_HTTP_HAS_BODY, "Content Too Large", "" },
	{ KS_HTTP_TOO_LARGE, "Request Header Fields Too Large", "" },
	/* pprof shows a failure's text only if it comes with this field. */
	{ KS_HTTP_FAILED, "Internal Server Error", "X-Go-Pprof: 1\r\n" },
	{ KS_HTTP_BUSY, "Service Unavailable", "X-Go-Pprof: 1\r\nRetry-After: 1\r\n" },
};

struct ks_http {
	struct event_base *base;
	struct ks_http_limits limits;
	struct ks_http_handler handler;
	struct event *acceptable, *pause;
	KS_VEC(struct ks_exchange *) exchanges; /* oldest first */
	struct ks_http_count counts[KS_ARRAY_LEN(statuses) + 1];
};

static void release(struct body *body)
{
	if (!body || --body->users)
		return;
	ks_buf_fini(&body->bytes);
	free(body);
}

static void end(struct ks_exchange *exchange)
{
	struct ks_http *http = exchange->http;
	size_t kept = 0;

	KS_VEC_FOR_EACH(other, &http->exchanges)
		if (*other != exchange)
			http->exchanges.items[kept++] = *other;
	http->exchanges.len = kept;
	event_free(exchange->readable);
	event_free(exchange->writable);
	event_free(exchange->deadline);
	/* Else the kernel would keep the rest of the answer for a client that does not read. */
	if (exchange->stage == WRITING)
		setsockopt(exchange->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
			   sizeof(struct linger));
	close(exchange->fd);
	ks_request_fini(&exchange->request);
	ks_buf_fini(&exchange->head);
	release(exchange->body);
	free(exchange);
}

static bool would_block(ssize_t result)
{
	return result < 0 && (errno == EAGAIN || errno == EINTR);
}

/* ---- Answering ---- */

/* False if the client is gone. */
static bool send_more(struct ks_exchange *exchange)
{
	const struct ks_buf *head = &exchange->head, *body = &exchange->body->bytes;
	size_t of_head = KS_MIN(exchange->sent, head->len), of_body = exchange->sent - of_head;
	size_t body_size = exchange->request.is_head ? 0 : body->len;
	struct iovec parts[] = { { head->items + of_head, head->len - of_head },
				 { body_size ? body->items + of_body : NULL,
				   body_size - of_body } };
	ssize_t sent = sendmsg(exchange->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
			       MSG_NOSIGNAL);

	if (sent < 0)
		return would_block(sent);
	exchange->sent += (size_t)sent;
	if (exchange->sent < head->len + body_size)
		return true;
	shutdown(exchange->fd, SHUT_WR);
	release(KS_TAKE(exchange->body));
	exchange->stage = CLOSING;
	event_del(exchange->writable);
	event_add(exchange->readable, NULL);
	ks_loop_after(exchange->deadline, CLOSING_NS);
	return true;
}

static void on_writable(int fd KS_UNUSED, short what KS_UNUSED, void *exchange)
{
	if (!send_more(exchange))
		end(exchange);
}

/* It never ends @exchange: a client that is gone is noticed in the next turn. */
static void respond(struct ks_exchange *exchange, enum ks_http_status status, const char *type,
		    struct body *body)
{
	size_t row = 0;

	assert(exchange->stage == READING || exchange->stage == HANDLED);
	while (statuses[row].status != status)
		row++;
	exchange->http->counts[row].responses++;
	ks_buf_format(&exchange->head,
		      "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n%s"
		      "X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\n"
		      "Connection: close\r\n\r\n",
		      status, statuses[row].phrase, type, body->bytes.len, statuses[row].fields);
	exchange->body = body;
	body->users++;
	exchange->stage = WRITING;
	event_del(exchange->readable);
	event_add(exchange->writable, NULL);
	ks_loop_after(exchange->deadline, exchange->http->limits.response_ns);
	send_more(exchange);
}

static void respond_all(struct ks_exchange *const *exchanges, size_t count,
			enum ks_http_status status, const char *type, struct ks_buf *bytes)
{
	struct body *body = KS_NEW(struct body);

	*body = (struct body){ *bytes, 1 };
	*bytes = (struct ks_buf){ 0 };
	for (size_t i = 0; i < count; i++)
		respond(exchanges[i], status, type, body);
	release(body);
}

void ks_http_answer(struct ks_exchange *const *exchanges, size_t count, const char *content_type,
		    struct ks_buf *body)
{
	respond_all(exchanges, count, KS_HTTP_OK, content_type, body);
}

void ks_http_refuse(struct ks_exchange *exchange, enum ks_http_status status, const char *why)
{
	struct ks_buf text = { 0 };

	ks_text_printable(&text, why);
	ks_buf_u8(&text, '\n');
	respond_all(&exchange, 1, status, "text/plain; charset=utf-8", &text);
}

/* ---- Reading ---- */

static void read_request(struct ks_exchange *exchange)
{
	const struct ks_http_handler *handler = &exchange->http->handler;
	ssize_t size = read(exchange->fd, exchange->input + exchange->input_size,
			    sizeof(exchange->input) - exchange->input_size);
	const char *why = "the request ends before its empty line";

	if (would_block(size))
		return;
	if (size < 0 || (!size && !exchange->input_size)) {
		end(exchange);
		return;
	}
	exchange->input_size += (size_t)size;

	enum ks_http_status status = size ? ks_request_parse(exchange->input, exchange->input_size,
							     &exchange->request, &why)
					  : KS_HTTP_BAD_REQUEST;

	if (status == KS_HTTP_OK) {
		exchange->stage = HANDLED;
		event_del(exchange->readable);
		event_del(exchange->deadline);
		handler->handle(handler->context, exchange, &exchange->request);
	} else if (status != KS_HTTP_INCOMPLETE) {
		ks_http_refuse(exchange, status, why);
	}
}

static void on_readable(int fd, short what KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	if (exchange->stage == READING) {
		read_request(exchange);
		return;
	}

	ssize_t size = read(fd, exchange->input, sizeof(exchange->input));

	if (size > 0 || would_block(size))
		return;
	if (exchange->stage == HANDLED)
		exchange->on_hangup(exchange->hangup_context);
	end(exchange);
}

void ks_http_on_hangup(struct ks_exchange *exchange, void (*call)(void *context), void *context)
{
	exchange->on_hangup = call;
	exchange->hangup_context = context;
	event_add(exchange->readable, NULL);
}

static void on_deadline(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	if (exchange->stage == READING)
		ks_http_refuse(exchange, KS_HTTP_TIMEOUT, "the request took too long to arrive");
	else
		end(exchange);
}

/* ---- Accepting ---- */

/* An old connection goes, so that idle ones cannot lock a scraper out. @newest may be it. */
static void make_room(struct ks_http *http, struct ks_exchange *newest)
{
	struct ks_exchange *loser = NULL;

	KS_VEC_FOR_EACH(exchange, &http->exchanges)
		if (*exchange != newest && (*exchange)->stage < (loser ? loser->stage : HANDLED))
			loser = *exchange;
	loser = loser ?: newest;
	if (loser->stage == READING)
		ks_http_refuse(loser, KS_HTTP_BUSY, "too many connections are open; try again");
	end(loser);
}

static void admit(struct ks_http *http, int fd)
{
	struct ks_exchange *exchange = KS_NEW(struct ks_exchange);
	struct event_base *base = http->base;

	exchange->http = http;
	exchange->fd = fd;
	exchange->stage = READING;
	exchange->readable = ks_loop_event(base, fd, EV_READ | EV_PERSIST, on_readable, exchange);
	exchange->writable = ks_loop_event(base, fd, EV_WRITE | EV_PERSIST, on_writable, exchange);
	exchange->deadline = ks_loop_event(base, -1, 0, on_deadline, exchange);
	event_add(exchange->readable, NULL);
	ks_loop_after(exchange->deadline, http->limits.request_ns);
	KS_VEC_PUSH(&http->exchanges, exchange);
	if (http->exchanges.len > http->limits.connections)
		make_room(http, exchange);
}

static void on_acceptable(int listener, short what KS_UNUSED, void *context)
{
	struct ks_http *http = context;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			admit(http, fd);
			continue;
		}
		/* Out of descriptors, say. The listener stays readable, and we would spin. */
		if (!would_block(fd) && errno != ECONNABORTED) {
			event_del(http->acceptable);
			ks_loop_after(http->pause, ACCEPT_PAUSE_NS);
		}
		return;
	}
}

static void on_pause_over(int fd KS_UNUSED, short what KS_UNUSED, void *http)
{
	event_add(((struct ks_http *)http)->acceptable, NULL);
}

struct ks_http *ks_http_new(struct event_base *base, int listener, struct ks_http_limits limits,
			    struct ks_http_handler handler)
{
	struct ks_http *http = KS_NEW(struct ks_http);

	*http = (struct ks_http){ .base = base, .limits = limits, .handler = handler };
	for (size_t row = 0; row < KS_ARRAY_LEN(statuses); row++)
		http->counts[row].status = statuses[row].status;
	http->acceptable = ks_loop_event(base, listener, EV_READ | EV_PERSIST, on_acceptable, http);
	http->pause = ks_loop_event(base, -1, 0, on_pause_over, http);
	event_add(http->acceptable, NULL);
	return http;
}

void ks_http_free(struct ks_http *http)
{
	if (!http)
		return;
	while (http->exchanges.len)
		end(http->exchanges.items[0]);
	free(http->exchanges.items);
	event_free(http->acceptable);
	event_free(http->pause);
	free(http);
}

const struct ks_http_count *ks_http_counts(const struct ks_http *http)
{
	return http->counts;
}
