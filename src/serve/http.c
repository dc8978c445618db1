#include "serve/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/http_struct.h>
#include <event2/listener.h>
#include <unistd.h>

#include "base/text.h"

#define ACCEPT_PAUSE_US 100000
#define PLAIN_TEXT "text/plain; charset=utf-8"

#define NOT_HTTP "send plain HTTP/1.0 or 1.1, starting with a line like GET /metrics HTTP/1.1"
#define HAS_BODY "send no body"
#define TOO_LARGE "keep the request within 8 KiB"

/* When there are too many connections, one of the earliest stage in this list is closed. */
enum stage {
	CLOSING, /* input is drained, since closing with bytes unread would reset the connection */
	READING,
	WRITING,
	HANDLING, /* from here on, none is closed for another */
	ACCEPTED,
};

struct ks_exchange {
	struct ks_http *http;
	enum stage stage;
	struct bufferevent *socket;	      /* our reference keeps it open while CLOSING */
	struct evhttp_connection *connection; /* NULL once libevent has let go of it */
	struct evhttp_request *request;	      /* while HANDLING */
	struct event *deadline, *readable;
	size_t received_bytes;
	void (*on_hangup)(void *context);
	void *hangup_context;
};

static const struct ks_http_count statuses[] = {
	{ KS_HTTP_OK, .phrase = "OK" },
	{ KS_HTTP_BAD_REQUEST, .phrase = "Bad Request" },
	{ KS_HTTP_NOT_FOUND, .phrase = "Not Found" },
	{ KS_HTTP_BAD_METHOD, .phrase = "Method Not Allowed" },
	{ KS_HTTP_TIMEOUT, .phrase = "Request Timeout" },
	{ KS_HTTP_HAS_BODY, .phrase = "Content Too Large" },
	{ KS_HTTP_TOO_LARGE, .phrase = "Request Header Fields Too Large" },
	{ KS_HTTP_FAILED, .phrase = "Internal Server Error" },
	{ KS_HTTP_BUSY, .phrase = "Service Unavailable" },
};

struct ks_http {
	struct evhttp *server;
	struct evconnlistener *listener;
	struct ks_http_limits limits;
	struct ks_http_handler handler;
	KS_VEC(struct ks_exchange *) exchanges; /* oldest first */
	struct ks_http_count counts[KS_ARRAY_LEN(statuses) + 1];
};

/* Counts a response, and returns the reason phrase of its status. */
static const char *count_response(struct ks_http *http, enum ks_http_status status)
{
	size_t row = 0;

	while (statuses[row].status != status)
		row++;
	http->counts[row].responses++;
	return statuses[row].phrase;
}

static void end(struct ks_exchange *exchange)
{
	struct ks_http *http = exchange->http;

	KS_VEC_KEEP(other, &http->exchanges, *other != exchange);
	/* Without a reset, the kernel would keep the answer for a client that does not read. */
	if (exchange->stage == WRITING)
		setsockopt(bufferevent_getfd(exchange->socket), SOL_SOCKET, SO_LINGER,
			   &(struct linger){ 1, 0 }, sizeof(struct linger));
	exchange->stage = CLOSING;
	if (exchange->connection)
		evhttp_connection_free(exchange->connection);
	if (exchange->readable)
		event_free(exchange->readable);
	event_free(exchange->deadline);
	bufferevent_decref(exchange->socket);
	free(exchange);
}

/* ---- Answering ---- */

/* libevent keeps the connection of a CONNECT open. For any other, on_close() follows at once. */
static void on_sent(struct evhttp_request *request KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	exchange->stage = CLOSING;
	event_active(exchange->deadline, EV_TIMEOUT, 0);
}

static void respond(struct ks_exchange *exchange, enum ks_http_status status, const char *type,
		    struct evbuffer *body)
{
	struct evhttp_request *request = exchange->request;
	struct evkeyvalq *fields = evhttp_request_get_output_headers(request);
	KS_AUTO_FREE char *length = ks_format("%zu", evbuffer_get_length(body));

	evhttp_add_header(fields, "Content-Type", type);
	evhttp_add_header(fields, "Content-Length", length);
	evhttp_add_header(fields, "X-Content-Type-Options", "nosniff");
	evhttp_add_header(fields, "Cache-Control", "no-store");
	evhttp_add_header(fields, "Connection", "close");
	/* libevent would echo an HTTP/1.0 client's "keep-alive" beside it. */
	evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
	if (status == KS_HTTP_BAD_METHOD)
		evhttp_add_header(fields, "Allow", "GET, HEAD");
	if (status == KS_HTTP_BUSY)
		evhttp_add_header(fields, "Retry-After", "1");
	/* pprof shows a failure's text only if it comes with this field. */
	if (status >= KS_HTTP_FAILED)
		evhttp_add_header(fields, "X-Go-Pprof", "1");
	if (!ks_http_is_head(exchange))
		evbuffer_add_buffer_reference(evhttp_request_get_output_buffer(request), body);
	exchange->stage = WRITING;
	event_del(exchange->readable);
	ks_loop_after(exchange->deadline, exchange->http->limits.response_ns);
	evhttp_request_set_on_complete_cb(request, on_sent, exchange);
	evhttp_send_reply(request, (int)status, count_response(exchange->http, status), NULL);
}

void ks_http_answer(struct ks_exchange *const *exchanges, size_t count, enum ks_http_status status,
		    const char *type, struct ks_buf *bytes)
{
	struct evbuffer *body = evbuffer_new();

	if (!body || (bytes->len && evbuffer_add(body, bytes->items, bytes->len)))
		ks_out_of_memory();
	ks_buf_fini(bytes);
	for (size_t i = 0; i < count; i++)
		respond(exchanges[i], status, type, body);
	evbuffer_free(body);
}

void ks_http_refuse(struct ks_exchange *exchange, enum ks_http_status status, const char *why)
{
	struct ks_buf text = { 0 };

	ks_text_printable(&text, why);
	ks_buf_u8(&text, '\n');
	ks_http_answer(&exchange, 1, status, PLAIN_TEXT, &text);
}

/* libevent can answer only a complete request. Nothing has been sent yet, so this one fits. */
static void refuse_unread(struct ks_exchange *exchange, enum ks_http_status status, const char *why)
{
	KS_AUTO_FREE char *text = ks_format(
		"HTTP/1.1 %d %s\r\nContent-Type: " PLAIN_TEXT "\r\nContent-Length: %zu\r\n%s"
		"Connection: close\r\n\r\n%s\n",
		status, count_response(exchange->http, status), strlen(why) + 1,
		status == KS_HTTP_BUSY ? "Retry-After: 1\r\n" : "", why);

	send(bufferevent_getfd(exchange->socket), text, strlen(text), MSG_NOSIGNAL);
	exchange->stage = CLOSING;
}

/* ---- Requests ---- */

bool ks_http_is_head(const struct ks_exchange *exchange)
{
	return evhttp_request_get_command(exchange->request) == EVHTTP_REQ_HEAD;
}

/* evhttp_parse_query_str() would reject the whole query for one parameter that has no value. */
char *ks_http_parameter(const struct ks_exchange *exchange, const char *name)
{
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(exchange->request);
	KS_AUTO_FREE char *query = ks_strdup(evhttp_uri_get_query(uri) ?: "");

	for (char *rest = query, *value; (value = strsep(&rest, "&"));)
		if (!strcmp(strsep(&value, "="), name))
			return ks_loop_checked(evhttp_uridecode(value ?: "", 1, NULL));
	return NULL;
}

static bool announces_body(struct evhttp_request *request)
{
	const struct evkeyvalq *fields = evhttp_request_get_input_headers(request);
	const char *length = evhttp_find_header(fields, "Content-Length") ?: "";

	return evhttp_find_header(fields, "Transfer-Encoding") || length[strspn(length, "0")];
}

static void on_request(struct evhttp_request *request, void *context)
{
	struct ks_http *http = context;
	struct ks_exchange **found = http->exchanges.items;

	while ((*found)->connection != evhttp_request_get_connection(request))
		found++;

	struct ks_exchange *exchange = *found;
	size_t unread_bytes = evbuffer_get_length(bufferevent_get_input(exchange->socket));

	exchange->stage = HANDLING;
	exchange->request = request;
	event_del(exchange->deadline);
	/* libevent's own limit does not count the ends of lines. */
	if (exchange->received_bytes - unread_bytes > KS_MAX_REQUEST_BYTES)
		ks_http_refuse(exchange, KS_HTTP_TOO_LARGE, TOO_LARGE);
	else if (request->major != 1 || (request->minor != 0 && request->minor != 1))
		ks_http_refuse(exchange, KS_HTTP_BAD_REQUEST, NOT_HTTP);
	else if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)))
		ks_http_refuse(exchange, KS_HTTP_BAD_METHOD, "use GET or HEAD");
	else if (announces_body(request))
		ks_http_refuse(exchange, KS_HTTP_HAS_BODY, HAS_BODY);
	else
		http->handler.handle(http->handler.context, exchange,
				     evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request))
					     ?: "");
}

/* libevent would buffer a chunk's size line of any length. */
static void on_input(struct evbuffer *input KS_UNUSED, const struct evbuffer_cb_info *change,
		     void *context)
{
	struct ks_exchange *exchange = context;

	exchange->received_bytes += change->n_added;
	if (exchange->stage == READING && exchange->received_bytes > KS_MAX_REQUEST_BYTES)
		event_active(exchange->deadline, EV_TIMEOUT, 0);
}

/*
 * libevent refuses a bad request with an HTML page, never with 431, and does not tell us. Any
 * output before the handler is such a page, which refuse_incomplete() replaces before it is sent.
 */
static void on_output(struct evbuffer *output KS_UNUSED,
		      const struct evbuffer_cb_info *change KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	if (exchange->stage == READING)
		event_active(exchange->deadline, EV_TIMEOUT, 0);
}

static void refuse_incomplete(struct ks_exchange *exchange)
{
	const size_t code_at = strlen("HTTP/1.1 ");
	struct evbuffer *output = bufferevent_get_output(exchange->socket);
	const char *page = (const char *)evbuffer_pullup(output, (ssize_t)code_at + 3);

	/* "100 Continue" is libevent's invitation to send a body. */
	if (page && (!memcmp(page + code_at, "413", 3) || !memcmp(page + code_at, "100", 3)))
		refuse_unread(exchange, KS_HTTP_HAS_BODY, HAS_BODY);
	else if (exchange->received_bytes > KS_MAX_REQUEST_BYTES)
		refuse_unread(exchange, KS_HTTP_TOO_LARGE, TOO_LARGE);
	else if (page)
		refuse_unread(exchange, KS_HTTP_BAD_REQUEST, NOT_HTTP);
	else
		refuse_unread(exchange, KS_HTTP_TIMEOUT, "the request took too long to arrive");
	evhttp_connection_free(exchange->connection);
}

/* ---- Connections ---- */

/* Runs only while libevent does not read: during a slow answer, and while CLOSING. */
static void on_readable(int fd, short what KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;
	char discarded[4096];
	ssize_t size = read(fd, discarded, sizeof(discarded));

	if (size > 0 || (size < 0 && (errno == EAGAIN || errno == EINTR)))
		return;
	if (exchange->stage == HANDLING)
		exchange->on_hangup(exchange->hangup_context);
	end(exchange);
}

void ks_http_on_hangup(struct ks_exchange *exchange, void (*call)(void *context), void *context)
{
	exchange->on_hangup = call;
	exchange->hangup_context = context;
	event_add(exchange->readable, NULL);
}

/* libevent is about to free the connection, and to shut down its sending side. */
static void on_close(struct evhttp_connection *connection KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	if (exchange->stage == READING && exchange->received_bytes)
		refuse_unread(exchange, KS_HTTP_BAD_REQUEST, "the request ends too soon");
	exchange->connection = NULL;
	exchange->stage = CLOSING;
	bufferevent_disable(exchange->socket, EV_READ | EV_WRITE);
	event_add(exchange->readable, NULL);
	ks_loop_after(exchange->deadline, exchange->http->limits.closing_ns);
}

/* Closes an old connection if possible, so that idle ones cannot lock a scraper out. */
static void make_room(struct ks_http *http, struct ks_exchange *newest)
{
	struct ks_exchange *victim = NULL;

	KS_VEC_FOR_EACH(exchange, &http->exchanges)
		if (*exchange != newest && (*exchange)->stage < (victim ? victim->stage : HANDLING))
			victim = *exchange;
	victim = victim ?: newest;
	if (victim->stage == READING)
		refuse_unread(victim, KS_HTTP_BUSY, "too many connections are open; try again");
	end(victim);
}

/* libevent 2.1 has no hook for a new connection, but makes it the argument of its callbacks. */
static void adopt(struct ks_exchange *exchange)
{
	struct ks_http *http = exchange->http;
	struct bufferevent *socket = exchange->socket;
	void *connection;

	evconnlistener_enable(http->listener);
	bufferevent_getcb(socket, NULL, NULL, NULL, &connection);
	if (!connection) {
		end(exchange);
		return;
	}
	exchange->stage = READING;
	exchange->connection = connection;
	exchange->readable = ks_loop_event(bufferevent_get_base(socket), bufferevent_getfd(socket),
					   EV_READ | EV_PERSIST, on_readable, exchange);
	evhttp_connection_set_closecb(connection, on_close, exchange);
	ks_loop_checked(evbuffer_add_cb(bufferevent_get_input(socket), on_input, exchange));
	ks_loop_checked(evbuffer_add_cb(bufferevent_get_output(socket), on_output, exchange));
	ks_loop_after(exchange->deadline, http->limits.request_ns);
	if (http->exchanges.len > http->limits.connections)
		make_room(http, exchange);
}

static void on_deadline(int fd KS_UNUSED, short what KS_UNUSED, void *context)
{
	struct ks_exchange *exchange = context;

	if (exchange->stage == ACCEPTED)
		adopt(exchange);
	else if (exchange->stage == READING)
		refuse_incomplete(exchange);
	else
		end(exchange);
}

/* libevent builds the connection after this returns. adopt() then runs before anything is read. */
static struct bufferevent *on_accept(struct event_base *base, void *context)
{
	struct ks_http *http = context;
	struct ks_exchange *exchange = KS_NEW(struct ks_exchange);

	exchange->http = http;
	exchange->stage = ACCEPTED;
	exchange->socket = ks_loop_checked(bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE));
	bufferevent_incref(exchange->socket);
	exchange->deadline = ks_loop_event(base, -1, 0, on_deadline, exchange);
	event_active(exchange->deadline, EV_TIMEOUT, 0);
	KS_VEC_PUSH(&http->exchanges, exchange);
	/* One connection is accepted in each turn, so that a flood cannot starve the meters. */
	evconnlistener_disable(http->listener);
	return exchange->socket;
}

static void on_pause_over(int fd KS_UNUSED, short what KS_UNUSED, void *listener)
{
	evconnlistener_enable(listener);
}

/* With no descriptor to spare the listener stays readable, and the loop would spin. */
static void on_accept_error(struct evconnlistener *listener, void *server KS_UNUSED)
{
	evconnlistener_disable(listener);
	event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, on_pause_over, listener,
			&(struct timeval){ .tv_usec = ACCEPT_PAUSE_US });
}

struct ks_http *ks_http_new(struct event_base *base, int listener, struct ks_http_limits limits,
			    struct ks_http_handler handler)
{
	struct ks_http *http = KS_NEW(struct ks_http);

	*http = (struct ks_http){ .limits = limits, .handler = handler };
	memcpy(http->counts, statuses, sizeof(statuses));
	http->server = ks_loop_checked(evhttp_new(base));
	http->listener = ks_loop_checked(
		evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_EXEC, 0, listener));
	ks_loop_checked(evhttp_bind_listener(http->server, http->listener));
	evconnlistener_set_error_cb(http->listener, on_accept_error);
	/* on_request() refuses the other methods with 405, where libevent would say 501. */
	evhttp_set_allowed_methods(http->server, UINT16_MAX);
	evhttp_set_max_headers_size(http->server, KS_MAX_REQUEST_BYTES);
	evhttp_set_max_body_size(http->server, 0);
	evhttp_set_bevcb(http->server, on_accept, http);
	evhttp_set_gencb(http->server, on_request, http);
	return http;
}

void ks_http_free(struct ks_http *http)
{
	while (http->exchanges.len)
		end(http->exchanges.items[0]);
	free(http->exchanges.items);
	evhttp_free(http->server);
	free(http);
}

const struct ks_http_count *ks_http_counts(const struct ks_http *http)
{
	return http->counts;
}
