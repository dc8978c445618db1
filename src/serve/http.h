/*
 * http.h - an HTTP server that no client can hold up: one request a connection, a deadline for
 * each step, and a bound on connections. libevent's evhttp has neither that bound nor a deadline
 * that a trickle of bytes does not renew, as of release 2.1.
 */
#pragma once
#include "base/buf.h"
#include "serve/loop.h"
#include "serve/request.h"

struct ks_http;
/* One request, from when its handler is called until it is answered or its client hangs up. */
struct ks_exchange;

struct ks_http_limits {
	size_t connections;
	uint64_t request_ns;  /* for the whole request to arrive */
	uint64_t response_ns; /* for the whole response to be taken */
};

struct ks_http_handler {
	/* Has to see that @exchange is answered, at once or later. @request lives as long. */
	void (*handle)(void *context, struct ks_exchange *exchange,
		       const struct ks_request *request);
	void *context;
};

/* @listener never blocks, and must outlive it. */
struct ks_http *ks_http_new(struct event_base *base, int listener, struct ks_http_limits limits,
			    struct ks_http_handler handler);
/* Closes every connection, answered or not. */
void ks_http_free(struct ks_http *http);

/* Answers @count exchanges with one copy of @body, which is left empty. */
void ks_http_answer(struct ks_exchange *const *exchanges, size_t count, const char *content_type,
		    struct ks_buf *body);
/* @why may be untrusted. */
void ks_http_refuse(struct ks_exchange *exchange, enum ks_http_status status, const char *why);

/* If the client stops sending before the answer, @call runs and @exchange is no more. */
void ks_http_on_hangup(struct ks_exchange *exchange, void (*call)(void *context), void *context);

struct ks_http_count {
	enum ks_http_status status;
	uint64_t responses;
};

/* One for every status, up to a status of 0. Borrowed from @http. */
const struct ks_http_count *ks_http_counts(const struct ks_http *http);
