/*
 * late_cpus.h - keeps a recorder's events on CPUs that come online while it runs. The kernel ends
 * the events of a CPU that goes offline, and does not bring them back.
 */
#pragma once
#include "capture/events/event_list.h"

struct ks_late_cpus;
struct ks_recorder;
struct ks_buf;
struct ks_counters;

/* Call it before the online CPUs are first read. Both arguments must outlive it. */
struct ks_late_cpus *ks_late_cpus_new(struct ks_recorder *recorder,
				      const struct ks_event_list *events);
void ks_late_cpus_free(struct ks_late_cpus *late);

/* The recorder's own events have just been started. */
void ks_late_cpus_start(struct ks_late_cpus *late);

/* Opens events on new CPUs, and appends their records to @out, with the recorder's own ids. */
void ks_late_cpus_round(struct ks_late_cpus *late, struct ks_buf *out);

/* A CPU that has come online, with the events that were opened when it last did. */
struct ks_arrival {
	int32_t cpu;
	uint32_t count;			    /* how often it has */
	const struct ks_counters *counters; /* valid for this round */
};

/* Tells of each in turn, by number. False after the last. */
bool ks_late_cpus_get(const struct ks_late_cpus *late, size_t index, struct ks_arrival *out);

/*
 * Appends the last records, and warns of CPUs that were left out.
 * The recorder's events still run.
 */
void ks_late_cpus_finish(struct ks_late_cpus *late, struct ks_buf *out);
