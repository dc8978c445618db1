/*
 * timeline.h - each VM's exits, guest samples and vCPU time in a fixed number of intervals. These
 * double in length whenever the recording outgrows them, so one pass is enough.
 */
#pragma once
#include "analysis/vcpu/vcpu_span.h"
#include "machine/model/machine.h"
#include "result/result.h"

enum ks_tally { KS_TALLY_EXITS, KS_TALLY_SAMPLES, KS_TALLY_COUNT };

#define KS_TIMELINE_INTERVALS 128
/* An interval has the tallies, and then the parts of a vCPU's time. */
#define KS_TIMELINE_VALUES (KS_TALLY_COUNT + KS_PART_COUNT)

struct ks_timeline_series {
	const struct ks_machine *vm; /* NULL in the sum of all VMs */
	uint64_t events;
	uint64_t values[KS_TIMELINE_INTERVALS][KS_TIMELINE_VALUES];
};

/* All zeroes is an empty timeline. */
struct ks_timeline {
	uint64_t start_ns, end_ns, interval_ns; /* all 0 before the first event */
	struct ks_map by_vm;
	KS_VEC(struct ks_timeline_series *) series;
};

void ks_timeline_fini(struct ks_timeline *timeline);

/* Extends the timeline to @time_ns. The first call sets its start; earlier times are ignored. */
void ks_timeline_reach(struct ks_timeline *timeline, uint64_t time_ns);

void ks_timeline_count(struct ks_timeline *timeline, const struct ks_machine *vm,
		       enum ks_tally tally, uint64_t time_ns);
void ks_timeline_add_span(struct ks_timeline *timeline, const struct ks_machine *vm,
			  const struct ks_vcpu_span *span);

/* Whether anything was counted for @vm, or for another boot of it. */
bool ks_timeline_has_vm(const struct ks_timeline *timeline, const struct ks_machine *vm);

/* Returns the sum of all VMs, then the @max_vms busiest. The caller owns the result. */
struct ks_result *ks_timeline_result(struct ks_timeline *timeline, struct ks_machines *machines,
				     size_t max_vms);
