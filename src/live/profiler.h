/*
 * profiler.h - takes one profile after another from a recorder, which samples only meanwhile. What
 * it has learnt of the host and its guests serves the next profile too.
 */
#pragma once
#include "live/live.h"
#include "result/stacks.h"

struct ks_profiler;

/* Adds an observer to @recorder, which has not started. It and @filter must outlive the result. */
struct ks_profiler *ks_profiler_new(struct ks_recorder *recorder, const struct ks_filter *filter);
void ks_profiler_free(struct ks_profiler *profiler);
KS_DEFINE_AUTO(ks_profiler)

/* Call it once the recorder has started, and after each round. */
void ks_profiler_work(struct ks_profiler *profiler);

/* Drops the profile that is being taken, if any. */
KS_MUST_CHECK int ks_profiler_cancel(struct ks_profiler *profiler, struct ks_error *err);
KS_MUST_CHECK int ks_profiler_begin(struct ks_profiler *profiler, struct ks_error *err);

/* The caller owns *out. With @is_last the recorder finishes, and waits for the last names. */
KS_MUST_CHECK int ks_profiler_end(struct ks_profiler *profiler, bool is_last,
				  struct ks_stacks **out, struct ks_error *err);
