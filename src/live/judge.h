/*
 * judge.h - applies the rules of `why` to the meters' totals, span after span. `why` itself traces
 * every exit and every context switch, which would cost too much to be left on.
 */
#pragma once
#include "analysis/why/case.h"
#include "live/guest_watch.h"
#include "live/paging_watch.h"

/* The rules' thresholds are made for spans of about this length. */
#define KS_JUDGED_SPAN_NS (5 * KS_NS_PER_S)

/* The evidence of one span. All zeroes is an empty one. */
struct ks_judge {
	struct ks_budget budget;

	/* The rest belongs to judge.c. */
	struct ks_exit_loads exits;
	struct ks_io_reading disks;
	struct ks_map pressures; /* by pid */
	struct ks_guest_tasks *samples;
};

/* Leaves an empty one, for the next span. */
void ks_judge_fini(struct ks_judge *judge);

/* Adds one interval of both meters. @names may be NULL, and must outlive the span. */
void ks_judge_add(struct ks_judge *judge, const struct ks_budget *budget,
		  const struct ks_exit_table *exits, const struct ks_key_names *names);
void ks_judge_add_report(struct ks_judge *judge, const struct ks_vm *vm,
			 const struct ks_guest_report *report);

/* Gives @take the case of each VM, which lasts until @take returns. @paging covers the same span.
 */
void ks_judge_decide(struct ks_judge *judge, const struct ks_paging_reading *paging,
		     void (*take)(void *context, const struct ks_case *c), void *context);
