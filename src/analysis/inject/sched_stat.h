/*
 * sched_stat.h - `inject -s`. A sched_switch sample has the stack in which a task left its CPU, and
 * a later sched_stat_* sample tells how long it was away. Each such pair becomes one sample: the
 * switch, with the time of the second, and with the duration as its period.
 */
#pragma once
#include "base/notes.h"
#include "perfdata/format/header.h"

struct ks_sched_stat;

/* *out is NULL, with a warning, if the recording lacks those events. @notes must outlive it. */
KS_MUST_CHECK int ks_sched_stat_open(const struct ks_header *header, struct ks_notes *notes,
				     struct ks_sched_stat **out, struct ks_error *err);
void ks_sched_stat_free(struct ks_sched_stat *merger);
KS_DEFINE_AUTO(ks_sched_stat)

/*
 * Takes each sample in time order. Returns false if it is to be copied as it is. Otherwise it is to
 * be dropped, and a merged sample may have been appended to @out.
 */
bool ks_sched_stat_take(struct ks_sched_stat *merger, const struct ks_event *sample,
			struct ks_buf *out);

/* Warns if nothing could be merged. */
void ks_sched_stat_finish(const struct ks_sched_stat *merger);
