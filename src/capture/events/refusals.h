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

/* As ks_perf_event_open(), for the tasks of the cgroup in @folder and of those below it. */
int ks_perf_event_open_cgroup(const struct perf_event_attr *attr, const char *folder, int32_t cpu,
			      int leader_fd);

/* Whether this machine has no PMU that could sample cycles. */
bool ks_host_lacks_cycles(void);

/* The most samples a second that the kernel allows an event; UINT64_MAX if that is unknown. */
uint64_t ks_max_sample_rate(void);
