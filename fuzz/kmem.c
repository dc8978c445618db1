/* `kmem stat` with all of its tables, on a recording of both allocators. */
#include "fuzz.h"

#include "analysis/kmem/kmem.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ks_filter filter = { 0 };
	struct ks_kmem_options options = {
		.allocators = { true, true },
		.views = { true, true },
		.max_rows = { UINT64_MAX, UINT64_MAX },
		.live = size / 8 % 2,
		.by_vm = true,
		.filter = &filter,
	};
	struct ks_symbol_options symbols = { 0 };
	KS_SCOPED(ks_notes) notes = { 0 };
	struct ks_recording *recording;
	struct ks_error err;

	if (ks_recording_open_memory((struct ks_span){ data, size }, KS_TIME_ORDER, &recording,
				     &err))
		return 0;

	KS_AUTO(ks_session) session = ks_session_new(recording, &symbols, &notes);
	KS_AUTO(ks_kmem) kmem = NULL;

	if (ks_kmem_new(session, &options, &kmem, &err))
		return 0;
	ks_session_observe(session, ks_kmem_observer(kmem));
	ks_session_run(session);
	ks_result_free(ks_kmem_result(kmem));
	return 0;
}
