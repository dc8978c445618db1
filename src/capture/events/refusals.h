/* refusals.h - calls perf_event_open(2), and handles its errors: ask for less, or say why. */
#pragma once
#include "capture/events/counters.h"

/* Returns a descriptor, or the kernel's own errno, negated. */
int ks_perf_event_open(const struct perf_event_attr *attr, int32_t tid, int32_t cpu, int leader_fd);

/* Weakens @attr, which began as @request's, if that may cure @code. Returns whether it did. */
bool ks_attr_fall_back(const struct ks_counter_request *request, int32_t tid, int code,
		       struct perf_event_attr *attr);

/* Fills @err with the cause and the fix. Returns -ENOENT if this machine has no such event. */
KS_MUST_CHECK int ks_explain_open_failure(const struct ks_counter_request *request, int code,
					  struct ks_error *err);
