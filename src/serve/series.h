/* series.h - the running totals behind /metrics. They only grow, and their number is bounded. */
#pragma once
#include "analysis/exits/exit_table.h"
#include "analysis/why/case.h"
#include "live/guest_watch.h"
#include "live/paging_watch.h"

/* Running VMs beyond this many are counted, but get no series. */
#define KS_MAX_SERIES_VMS 4096
/* Exit reasons beyond this many share the name "other". */
#define KS_MAX_SERIES_REASONS 256
/*
 * A VM with the name and the pid of an ended one carries on its totals, for as long as Prometheus
 * might take the two for one series.
 */
#define KS_SERIES_MEMORY_NS (300 * KS_NS_PER_S)
#define KS_MAX_REMEMBERED_VMS 512

struct ks_series;

/* @filter chooses VMs, and must outlive the series. With @reads_guests, reports will come. */
struct ks_series *ks_series_new(const struct ks_filter *filter, bool reads_guests);
void ks_series_free(struct ks_series *series);
KS_DEFINE_AUTO(ks_series)

/* Starts and ends the series of VMs. Call it before adding what was measured up to @now_ns. */
void ks_series_follow(struct ks_series *series, const struct ks_vms *vms, uint64_t now_ns);

/* These take what is new since their last call. An interval's budget goes before its exits. */
void ks_series_add_budget(struct ks_series *series, const struct ks_budget *budget);
/* @names may be NULL. */
void ks_series_add_exits(struct ks_series *series, const struct ks_exit_table *table,
			 const struct ks_key_names *names);
void ks_series_add_paging(struct ks_series *series, const struct ks_paging_reading *reading);
void ks_series_add_report(struct ks_series *series, const struct ks_guest_report *report);
/* This fits ks_judge_decide(). */
void ks_series_add_case(void *series, const struct ks_case *c);

/* Appends the series in Prometheus's text format. */
void ks_series_write(const struct ks_series *series, struct ks_buf *out);
