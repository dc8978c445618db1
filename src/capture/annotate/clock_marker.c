/*
 * No system call reads perf's own clock. So this thread opens an event on itself, makes the kernel
 * stamp a COMM record by setting the name that it has already, and reads the other clocks before
 * and after.
 */
#include "capture/annotate/clock_marker.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/refusals.h"

/* The quickest of several tries is used, as any one may be preempted. */
#define TRIES 8
#define COMM_BYTES 16

static uint64_t read_tsc(void)
{
#ifdef __x86_64__
	__builtin_ia32_lfence();
	return __builtin_ia32_rdtsc();
#else
	return 0;
#endif
}

/* Returns how long it took, or UINT64_MAX if no record came. */
static uint64_t try_mark(struct ks_ring *ring, const char *name, struct ks_clock_chunk *mark)
{
	KS_SCOPED(ks_buf) record = { 0 };
	uint64_t wall_ns = ks_clock_ns(CLOCK_REALTIME), tsc = read_tsc();

	prctl(PR_SET_NAME, name);

	uint64_t cycles = read_tsc() - tsc, took_ns = ks_clock_ns(CLOCK_REALTIME) - wall_ns;

	ks_ring_drain(ring, &record);
	if (!record.len)
		return UINT64_MAX;
	*mark = (struct ks_clock_chunk){ ks_load_u64(record.items + record.len - 8, false),
					 tsc + cycles / 2, wall_ns + took_ns / 2 };
	return took_ns;
}

bool ks_clock_mark_take(const struct perf_event_attr *model, struct ks_clock_chunk *out)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TIME,
		.exclude_kernel = true,
		.comm = true,
		.sample_id_all = true,
		.use_clockid = model->use_clockid,
		.clockid = model->clockid,
	};
	KS_AUTO_CLOSE int fd = ks_perf_event_open(&attr, 0, -1, -1);
	KS_SCOPED(ks_ring) ring = { 0 };
	uint64_t best_ns = UINT64_MAX;
	char name[COMM_BYTES];

	if (fd < 0 || ks_ring_map(&ring, fd, 1) || prctl(PR_GET_NAME, name))
		return false;
	for (int i = 0; i < TRIES; i++) {
		struct ks_clock_chunk mark = { 0 };
		uint64_t took_ns = try_mark(&ring, name, &mark);

		if (took_ns < best_ns) {
			best_ns = took_ns;
			*out = mark;
		}
	}
	return best_ns != UINT64_MAX;
}
