/* request.h - the head of an HTTP/1 request. Nothing that we serve takes a body. */
#pragma once
#include "base/error.h"

/* The most that a request line and its header fields may take together. */
#define KS_MAX_REQUEST_BYTES 8192

enum ks_http_status {
	KS_HTTP_INCOMPLETE = 0, /* no status: more bytes are needed */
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

/* All zeroes is an empty one. Its strings are visible ASCII, and still percent-encoded. */
struct ks_request {
	char *path;
	char *query;  /* "" if there is none */
	bool is_head; /* the method is HEAD, and not GET */
};

void ks_request_fini(struct ks_request *request);

/*
 * Looks at all the bytes that have come so far. With KS_HTTP_OK it fills @out. Any status but that
 * and KS_HTTP_INCOMPLETE is a refusal, which *why explains in a static string.
 */
enum ks_http_status ks_request_parse(const char *data, size_t size, struct ks_request *out,
				     const char **why);

/* The decoded value of the query's first parameter of this name, or NULL. The caller frees it. */
char *ks_request_parameter(const struct ks_request *request, const char *name);
