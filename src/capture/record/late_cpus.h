/*
 * late_cpus.h - keeps a recorder's events on CPUs that come online while it runs. The kernel ends
 * the events of a CPU that goes offline, and does not bring them back.
 */
#pragma once
#include "capture/record/sampling.h"

struct ks_late_cpus;

/* Call this before the online CPUs are first read. @sampling must outlive the result. */
struct ks_late_cpus *ks_late_cpus_new(struct ks_sampling *sampling);
void ks_late_cpus_free(struct ks_late_cpus *late);

/* Call this right after the recorder's own events are started. */
void ks_late_cpus_start(struct ks_late_cpus *late);

/* Opens events on new CPUs, and appends their records to @out, with the recorder's own ids. */
void ks_late_cpus_round(struct ks_late_cpus *late, struct ks_buf *out);

/* A CPU that has come online, with the events that were opened when it last did. */
struct ks_late_cpu {
	int32_t cpu;
	uint32_t count;			    /* how often it has come online */
	const struct ks_counters *counters; /* valid for this round */
};

/* Gives the CPU at @index, or returns false after the last one. */
bool ks_late_cpus_get(const struct ks_late_cpus *late, size_t index, struct ks_late_cpu *out);

/* Appends the events that were lost since the last call; see ks_describe_losses(). */
void ks_late_cpus_describe_losses(struct ks_late_cpus *late, struct ks_buf *out);

/* Appends the last records, and warns of missed CPUs. The recorder's events must still run. */
void ks_late_cpus_finish(struct ks_late_cpus *late, struct ks_buf *out);
