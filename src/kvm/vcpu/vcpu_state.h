/* vcpu_state.h - what a vCPU thread is doing. BPF programs include it too. */
#pragma once
#include "kvm/vcpu/vcpu_parts.h"

enum ks_vcpu_sched { KS_SCHED_UNKNOWN, KS_SCHED_RUNNING, KS_SCHED_WAITING, KS_SCHED_ASLEEP };
enum ks_vcpu_place { KS_PLACE_UNKNOWN, KS_PLACE_GUEST, KS_PLACE_KVM, KS_PLACE_VMM };
enum ks_vcpu_halt { KS_HALT_NONE, KS_HALT_POLLING, KS_HALT_POLLED };

/* Time that is over, but that the end of a halt may yet show to have been part of it. */
struct ks_held_span {
	uint64_t from_ns, to_ns;
	uint32_t part; /* what it is taken for until then */
};

/* All zeroes, with @since_ns set, is a thread of which nothing is known. */
struct ks_vcpu_state {
	uint64_t since_ns;
	struct ks_held_span ran, slept; /* its latest run up to a switch, and the sleep after it */
	uint8_t sched, place, halt;
};

static inline uint32_t ks_vcpu_part_now(const struct ks_vcpu_state *state)
{
	if (state->sched == KS_SCHED_WAITING)
		return KS_PART_STEAL;
	if (state->sched == KS_SCHED_UNKNOWN || state->place == KS_PLACE_UNKNOWN)
		return KS_PART_UNKNOWN;
	if (state->sched == KS_SCHED_ASLEEP)
		return state->halt ? KS_PART_IDLE : KS_PART_BLOCKED;
	if (state->place == KS_PLACE_KVM)
		return state->halt == KS_HALT_POLLING ? KS_PART_POLL : KS_PART_KVM;
	return state->place == KS_PLACE_GUEST ? KS_PART_GUEST : KS_PART_VMM;
}

/* For a thread that has had no event yet. */
static inline void ks_vcpu_assume_asleep(struct ks_vcpu_state *state, bool halted)
{
	state->sched = KS_SCHED_ASLEEP;
	state->place = halted ? KS_PLACE_KVM : KS_PLACE_VMM;
	state->halt = halted ? KS_HALT_POLLED : KS_HALT_NONE;
}
