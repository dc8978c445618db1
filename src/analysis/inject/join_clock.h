/* join_clock.h - converts a guest's timestamps to its host's clock. */
#pragma once
#include "base/notes.h"
#include "perfdata/chunks/clock_marks.h"
#include "perfdata/format/event.h"

/* The guest's clock is the host's, times @scale, plus @offset. */
struct ks_clock_skew {
	uint64_t offset;
	long double scale;
};

/* A side whose conversion is not known counts in nanoseconds. */
struct ks_join_clock {
	struct ks_time_conv host, guest;
	struct ks_clock_skew skew;
};

/* What one recording says about its clock. Set @header and @path, and leave the rest zeroes. */
struct ks_clock_info {
	const struct ks_header *header;
	const char *path;

	struct ks_time_conv conv;
	struct ks_clock_chunk first_mark, last_mark;
	uint64_t first_ns, last_ns; /* of its events */
	bool has_tsc, tsc_varies;   /* the VM's TSC, in the host's recording */
	struct ks_tsc_chunk tsc;
};

/* Call this for every event. @pid is that of the VMM. */
void ks_clock_info_add(struct ks_clock_info *info, const struct ks_event *ev, int32_t pid);

/* @given is the user's skew, or NULL. Fails, saying what is missing, if nothing ties the clocks. */
KS_MUST_CHECK int ks_join_clock_settle(struct ks_join_clock *clock,
				       const struct ks_clock_info *host,
				       const struct ks_clock_info *guest, int32_t pid,
				       const struct ks_clock_skew *given, struct ks_notes *notes,
				       struct ks_error *err);

/* 0 means "no time" and stays 0. No other time becomes 0. */
uint64_t ks_join_host_time(const struct ks_join_clock *clock, uint64_t guest_ns);
