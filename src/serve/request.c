#include "serve/request.h"

#include <event2/http.h>

#include "base/text.h"

void ks_request_fini(struct ks_request *request)
{
	free(request->path);
	free(request->query);
	*request = (struct ks_request){ 0 };
}

static enum ks_http_status refuse(enum ks_http_status status, const char *text, const char **why)
{
	*why = text;
	return status;
}

/* The size of the head with the empty line that ends it, or 0. A bare LF ends a line too. */
static size_t head_size(const char *data, size_t size)
{
	for (size_t at = 1; at < size; at++)
		if (data[at] == '\n' && (data[at - 1] == '\n' ||
					 (at > 1 && data[at - 1] == '\r' && data[at - 2] == '\n')))
			return at + 1;
	return 0;
}

static bool is_text(const char *data, size_t size)
{
	for (size_t at = 0; at < size; at++)
		if ((uint8_t)data[at] < ' ' && data[at] != '\t' && data[at] != '\r' &&
		    data[at] != '\n')
			return false;
	return true;
}

static bool is_word(const char *text)
{
	for (const char *at = text; *at; at++)
		if ((uint8_t)*at <= ' ' || (uint8_t)*at > '~')
			return false;
	return *text;
}

static char *next_line(char **rest)
{
	char *line = strsep(rest, "\n");

	if (ks_ends_with(line, "\r"))
		line[strlen(line) - 1] = '\0';
	return line;
}

static enum ks_http_status check_field(char *line, const char **why)
{
	const char *name = strsep(&line, ":");

	if (!line || !is_word(name))
		return refuse(KS_HTTP_BAD_REQUEST, "a header field is not NAME: VALUE", why);
	if (!strcasecmp(name, "Transfer-Encoding") ||
	    (!strcasecmp(name, "Content-Length") && line[strspn(line, " \t0")]))
		return refuse(KS_HTTP_HAS_BODY, "send no body", why);
	return KS_HTTP_OK;
}

/* A proxy sends "http://HOST/PATH" in place of "/PATH". */
static char *without_origin(char *target)
{
	size_t scheme = strlen("http://");

	return strncasecmp(target, "http://", scheme) ? target : strchrnul(target + scheme, '/');
}

static enum ks_http_status parse_head(char *rest, struct ks_request *out, const char **why)
{
	char *version = next_line(&rest);
	const char *method = strsep(&version, " ");
	char *target = strsep(&version, " ");

	if (!version || !is_word(method) || !is_word(target) ||
	    (strcmp(version, "HTTP/1.1") != 0 && strcmp(version, "HTTP/1.0") != 0))
		return refuse(KS_HTTP_BAD_REQUEST, "start with a line like GET /metrics HTTP/1.1",
			      why);
	if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
		return refuse(KS_HTTP_BAD_METHOD, "use GET or HEAD", why);
	for (char *line; *(line = next_line(&rest));) {
		enum ks_http_status status = check_field(line, why);

		if (status != KS_HTTP_OK)
			return status;
	}
	target = without_origin(target);
	if (*target != '/')
		return refuse(KS_HTTP_BAD_REQUEST, "a path starts with a slash", why);
	out->is_head = !strcmp(method, "HEAD");
	out->path = ks_strdup(strsep(&target, "?"));
	out->query = ks_strdup(target ?: "");
	return KS_HTTP_OK;
}

enum ks_http_status ks_request_parse(const char *data, size_t size, struct ks_request *out,
				     const char **why)
{
	size = KS_MIN(size, KS_MAX_REQUEST_BYTES);

	size_t head = head_size(data, size);

	/* Known at once, so a client that starts with TLS is not left waiting. */
	if (!is_text(data, head ?: size))
		return refuse(KS_HTTP_BAD_REQUEST, "this port speaks plain HTTP/1.1", why);
	if (!head && size < KS_MAX_REQUEST_BYTES)
		return KS_HTTP_INCOMPLETE;
	if (!head)
		return refuse(KS_HTTP_TOO_LARGE, "keep the request within 8 KiB", why);

	KS_AUTO_FREE char *copy = ks_strndup(data, head);

	return parse_head(copy, out, why);
}

char *ks_request_parameter(const struct ks_request *request, const char *name)
{
	KS_AUTO_FREE char *copy = ks_strdup(request->query);

	for (char *rest = copy, *value; (value = strsep(&rest, "&"));) {
		if (strcmp(strsep(&value, "="), name) != 0)
			continue;

		char *decoded = evhttp_uridecode(value ?: "", 1, NULL);

		if (!decoded)
			ks_out_of_memory();
		return decoded;
	}
	return NULL;
}
