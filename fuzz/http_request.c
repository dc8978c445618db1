/* What a client sends to `serve`, whole and as it might trickle in. */
#include "fuzz.h"

#include <assert.h>

#include "serve/request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_SCOPED(ks_request) whole = { 0 };
	KS_SCOPED(ks_request) early = { 0 };
	const char *why = NULL;
	enum ks_http_status status = ks_request_parse((const char *)data, size, &whole, &why);

	assert(status != KS_HTTP_INCOMPLETE || size < KS_MAX_REQUEST_BYTES);
	assert(status == KS_HTTP_INCOMPLETE || (status == KS_HTTP_OK ? *whole.path == '/' : *why));
	if (status == KS_HTTP_OK)
		free(ks_request_parameter(&whole, "seconds"));

	enum ks_http_status of_half = ks_request_parse((const char *)data, size / 2, &early, &why);

	assert(of_half == KS_HTTP_INCOMPLETE || of_half == status);
	return 0;
}
