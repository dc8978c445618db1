/* gzip, xz and zstd. */
#include "fuzz.h"

#include <assert.h>

#include "base/decompress.h"

#define LIMIT ((size_t)1 << 20)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_SCOPED(ks_buf) out = { 0 };

	if (!ks_decompress((struct ks_span){ data, size }, LIMIT, &out, NULL))
		assert(out.len <= LIMIT);
	return 0;
}
