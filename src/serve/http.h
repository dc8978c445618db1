/*
 * http.h - libevent's HTTP server, with the limits that keep a client from holding it up: one
 * request for each connection, a bound on connections, and deadlines that a trickle of bytes does
 * not renew. libevent 2.1 has none of these. SIGPIPE must be ignored.
 */
#pragma once
#include "base/buf.h"
#include "serve/loop.h"

/* The most that a request line and its header fields may take together. */
#define KS_MAX_REQUEST_BYTES 8192

enum ks_http_status {
	KS_HTTP_OK = 200,
	KS_HTTP_BAD_REQUEST = 400,
	KS_HTTP_NOT_FOUND = 404,
	KS_HTTP_BAD_METHOD = 405,
	KS_HTTP_TIMEOUT = 408,
	KS_HTTP_HAS_BODY = 413,
	KS_HTTP_TOO_LARGE = 431,
	KS_HTTP_FAILED = 500,
	KS_HTTP_BUSY = 503,
};

struct ks_http;
/* One request. It is valid until it is answered, or its client hangs up. */
struct ks_exchange;

struct ks_http_limits {
	size_t connections;
	uint64_t request_ns;  /* for the whole request to arrive */
	uint64_t response_ns; /* for the whole response to be taken */
	uint64_t closing_ns;  /* for the client to stop sending, after the response */
};

struct ks_http_handler {
	/* Gets each GET and HEAD, and must see that it is answered, at once or later. */
	void (*handle)(void *context, struct ks_exchange *exchange, const char *path);
	void *context;
};

/* @listener must be non-blocking, and outlive the server. */
struct ks_http *ks_http_new(struct event_base *base, int listener, struct ks_http_limits limits,
			    struct ks_http_handler handler);
/* Closes every connection, answered or not. The event loop must not run again. */
void ks_http_free(struct ks_http *http);

bool ks_http_is_head(const struct ks_exchange *exchange);
/* The decoded value of the query's first parameter of this name, or NULL. The caller frees it. */
char *ks_http_parameter(const struct ks_exchange *exchange, const char *name);

/* Answers @count exchanges with one copy of @bytes, which is left empty. */
void ks_http_answer(struct ks_exchange *const *exchanges, size_t count, enum ks_http_status status,
		    const char *type, struct ks_buf *bytes);
/* @why may be untrusted. */
void ks_http_refuse(struct ks_exchange *exchange, enum ks_http_status status, const char *why);

/* If the client hangs up before the answer, @call runs and @exchange is freed. */
void ks_http_on_hangup(struct ks_exchange *exchange, void (*call)(void *context), void *context);

struct ks_http_count {
	enum ks_http_status status;
	uint64_t responses;
	const char *phrase;
};

/* One count for each status, ended by a status of 0. Borrowed from @http. */
const struct ks_http_count *ks_http_counts(const struct ks_http *http);
