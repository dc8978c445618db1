/* `inject --guest-data`, with one input as both the host's recording and the guest's. */
#include "fuzz.h"

#include <sys/mman.h>

#include "analysis/inject/inject.h"
#include "base/file.h"

/* That of the VMM in the seeds. */
#define VMM_PID 10

static int join(const char *path, int output, bool as_pipe, struct ks_notes *notes,
		struct ks_error *err)
{
	struct ks_join_options guest = { path, path, VMM_PID, .scale = 1, .with_samples = true };
	struct ks_symbol_options symbols = { 0 };
	struct ks_known_ids known = { 0 };
	struct ks_recording *recording;

	KS_TRY(ks_recording_open(path, KS_TIME_ORDER_WHOLE, &recording, err));

	KS_AUTO(ks_session) session = ks_session_new(recording, &symbols, notes);
	KS_AUTO(ks_join) joiner = NULL;

	KS_TRY(ks_join_open(&guest, session->header, notes, &joiner, err));

	struct ks_inject_options options = {
		KS_IDS_IN_MMAP2,   &known, joiner, .fd = output, .output_name = "output",
		.as_pipe = as_pipe
	};

	return ks_inject(session, &options, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_AUTO_CLOSE int input = memfd_create("input", 0);
	KS_AUTO_CLOSE int output = memfd_create("output", 0);
	KS_AUTO_FREE char *path = ks_format("/proc/self/fd/%d", input);
	KS_SCOPED(ks_notes) notes = { 0 };
	struct ks_error err;

	if (input < 0 || output < 0 || ks_write_all(input, data, size))
		abort();
	if (join(path, output, size / 8 % 2, &notes, &err))
		fuzz_touch_text(err.msg);
	return 0;
}
