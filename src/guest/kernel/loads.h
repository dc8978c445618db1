/*
 * loads.h - which load of a module or BPF program held an address when a sample was taken.
 *
 * Samples are looked at in rounds, some time after they were taken. A guest puts a new module where
 * it has just removed one, so what lies at an address now need not be what ran there. A load counts
 * for a sample only if it was seen both before and after it. The guest's count of uevents, if the
 * sample has it, places the sample among the loads of modules more finely than its round does.
 */
#pragma once
#include "guest/kernel/code.h"

/* To make one, set @code and zero the rest. */
struct ks_guest_loads {
	struct ks_guest_code *code; /* borrowed */
	/* Guests share this, so that all together spend little time on reading kernels again. */
	uint64_t *retries_paid_ns; /* may be NULL */

	struct ks_guest_moment earliest, latest; /* the next sample was taken between these */
	uint64_t now_ns, refreshed_ns, refresh_cost_ns;
};

/*
 * Begins a round. All of its samples were taken since the round before began. A partial kernel may
 * gain here, which its serial tells.
 */
void ks_guest_loads_begin_round(struct ks_guest_loads *loads, uint64_t now_ns);

/*
 * Returns the image or the load that held @gva at a sample, or NULL if none is known to have.
 * @uevent is the guest's count at the sample, or 0 if unknown. Ask in time order. A call may
 * refresh the code.
 */
struct ks_guest_text *ks_guest_loads_find(struct ks_guest_loads *loads, uint64_t gva,
					  uint64_t uevent);

/* Refreshes the code if it is due, so that new loads are known before the next round's samples. */
void ks_guest_loads_end_round(struct ks_guest_loads *loads);
