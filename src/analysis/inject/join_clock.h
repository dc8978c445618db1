/* join_clock.h - what a guest's times are on its host's clock. */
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

/* What one recording says of its clock. All zeroes, with the first two set, is nothing yet. */
struct ks_clock_info {
	const struct ks_header *header;
	const char *path;

	struct ks_time_conv conv;
	struct ks_clock_mark first_mark, last_mark;
	uint64_t first_ns, last_ns; /* of its events */
	bool has_tsc, tsc_varies;   /* of the VM, in the host's */
	struct ks_tsc_chunk tsc;
};

/* Takes every event. @pid is the VMM's. */
void ks_clock_info_add(struct ks_clock_info *info, const struct ks_event *ev, int32_t pid);

/* @given is the user's, or NULL. It fails, saying what is missing, if nothing ties the two. */
KS_MUST_CHECK int ks_join_clock_settle(struct ks_join_clock *clock,
				       const struct ks_clock_info *host,
				       const struct ks_clock_info *guest, int32_t pid,
				       const struct ks_clock_skew *given, struct ks_notes *notes,
				       struct ks_error *err);

/* 0, which means "no time", stays 0; and nothing else becomes 0. */
uint64_t ks_join_host_time(const struct ks_join_clock *clock, uint64_t guest_ns);
