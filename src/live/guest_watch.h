/*
 * guest_watch.h - sums what a recorder learns of its guests into reports. A report is plain bytes,
 * so that one process can read the guests and another judge them.
 */
#pragma once
#include "analysis/io/io_reading.h"
#include "live/record_plan.h"
#include "perfdata/chunks/memory_chunks.h"

/* A guest can make up any number of disks. */
#define KS_MAX_REPORTED_DISKS 64

enum ks_guest_report_kind {
	KS_GUEST_ATTACHED,   /* its kernel is known */
	KS_GUEST_DISKS_READ, /* its disks, if it has any, follow */
	KS_GUEST_DISK,	     /* a disk, or the controller of one */
	KS_GUEST_PRESSURE,
	KS_GUEST_SAMPLES,
};

/* Counts are those since the last report of their kind. */
struct ks_guest_report {
	enum ks_guest_report_kind kind;
	int32_t pid;
	uint64_t start_time_ns;
	union {
		struct {
			struct ks_device about;
			struct ks_io_counts counts;
			bool has_iostats_off;
		} disk;
		struct ks_guest_pressure_chunk pressure;
		struct {
			int32_t tid;
			uint64_t all, in_user_space, with_task, of_idle_task;
		} samples;
	};
};

struct ks_guest_reports {
	struct ks_guest_report *items;
	size_t len, cap;
};

/* All zeroes is a new one. It must stay in place, and outlive the last round of its recorder. */
struct ks_guest_watch {
	struct ks_recorder *recorder;
	bool reads_statistics;
	struct ks_io_tracker *disks;	/* NULL without those */
	struct ks_guest_tasks *samples; /* NULL if the recorder takes none */
	struct ks_guest_reports pending, latest;
};

void ks_guest_watch_fini(struct ks_guest_watch *watch);

/*
 * Makes the recorder of @plan keep every guest attached, sampled or not, and read its statistics.
 * Without this, only samples are reported.
 */
void ks_guest_watch_attach_all(struct ks_guest_watch *watch, struct ks_record_plan *plan);

/* Adds observers to @recorder, which has not started. @filter must outlive @watch. */
void ks_guest_watch_observe(struct ks_guest_watch *watch, struct ks_recorder *recorder,
			    const struct ks_filter *filter);

/* Returns what is new since the last call. The list is valid until the next. */
const struct ks_guest_reports *ks_guest_watch_take(struct ks_guest_watch *watch);
