/* clock_marker.h - reads the clock of perf's events side by side with the TSC and the date. */
#pragma once
#include "perfdata/chunks/clock_marks.h"

/* Takes a mark in the clock that the event @model uses. Returns false if the kernel refuses. */
bool ks_clock_mark_take(const struct perf_event_attr *model, struct ks_clock_chunk *out);
