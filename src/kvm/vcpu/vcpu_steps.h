/*
 * vcpu_steps.h - the state machine that shares a vCPU thread's time out among the parts of its
 * budget. Recordings and the BPF program both go through it, so it uses nothing but integers.
 *
 * Whoever includes it defines ks_vcpu_charge(), and gives each step a time that is not before
 * the state's @since_ns. Every nanosecond is then charged exactly once.
 */
#pragma once
#include "kvm/vcpu/vcpu_state.h"

/* A wait is charged as KS_PART_STEAL: only the includer can tell what of it was throttled. */
static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns);

static inline void ks_vcpu_close(struct ks_vcpu_state *state, uint32_t part, uint64_t now_ns)
{
	if (now_ns > state->since_ns)
		ks_vcpu_charge(state, part, state->since_ns, now_ns);
	state->since_ns = now_ns;
}

static inline void ks_vcpu_release(struct ks_vcpu_state *state, struct ks_held_span *held,
				   uint32_t part, uint64_t until_ns)
{
	if (until_ns > held->to_ns)
		until_ns = held->to_ns;
	if (until_ns <= held->from_ns)
		return;
	ks_vcpu_charge(state, part, held->from_ns, until_ns);
	held->from_ns = until_ns;
}

static inline void ks_vcpu_release_all(struct ks_vcpu_state *state)
{
	ks_vcpu_release(state, &state->ran, state->ran.part, state->ran.to_ns);
	ks_vcpu_release(state, &state->slept, state->slept.part, state->slept.to_ns);
}

static inline void ks_vcpu_hold(struct ks_vcpu_state *state, struct ks_held_span *held,
				uint64_t now_ns)
{
	ks_vcpu_release(state, held, held->part, held->to_ns);
	held->from_ns = state->since_ns;
	held->to_ns = state->since_ns = now_ns;
	held->part = ks_vcpu_part_now(state);
}

/* Charges all time up to now, and changes no state. */
static inline void ks_vcpu_settle(struct ks_vcpu_state *state, uint64_t now_ns)
{
	ks_vcpu_release_all(state);
	ks_vcpu_close(state, ks_vcpu_part_now(state), now_ns);
}

/* Events after @since_ns are missing. */
static inline void ks_vcpu_forget(struct ks_vcpu_state *state)
{
	ks_vcpu_release_all(state);
	state->sched = KS_SCHED_UNKNOWN;
	state->place = KS_PLACE_UNKNOWN;
	state->halt = KS_HALT_NONE;
}

/* ---- The scheduler's events ---- */

static inline void ks_vcpu_switch_out(struct ks_vcpu_state *state, bool runnable, uint64_t now_ns)
{
	if (state->sched != KS_SCHED_RUNNING)
		ks_vcpu_forget(state);
	ks_vcpu_release_all(state);
	ks_vcpu_hold(state, &state->ran, now_ns);
	state->sched = runnable ? KS_SCHED_WAITING : KS_SCHED_ASLEEP;
	/* KVM stops polling as soon as another task wants the CPU. */
	if (state->halt)
		state->halt = KS_HALT_POLLED;
	/* Older kernels trace an SVM exit only once the thread can be preempted again. */
	if (state->place == KS_PLACE_GUEST)
		state->place = KS_PLACE_KVM;
}

static inline void ks_vcpu_leave_queue_or_sleep(struct ks_vcpu_state *state, uint64_t now_ns)
{
	if (state->sched == KS_SCHED_ASLEEP)
		ks_vcpu_hold(state, &state->slept, now_ns);
	else
		ks_vcpu_close(state, ks_vcpu_part_now(state), now_ns);
}

/* False if the thread was not asleep: it can be woken before it has left its CPU. */
static inline bool ks_vcpu_wake(struct ks_vcpu_state *state, uint64_t now_ns)
{
	if (state->sched == KS_SCHED_RUNNING || state->sched == KS_SCHED_WAITING)
		return false;
	ks_vcpu_leave_queue_or_sleep(state, now_ns);
	state->sched = KS_SCHED_WAITING;
	return true;
}

static inline void ks_vcpu_switch_in(struct ks_vcpu_state *state, uint64_t now_ns)
{
	if (state->sched == KS_SCHED_RUNNING)
		ks_vcpu_forget(state);
	ks_vcpu_leave_queue_or_sleep(state, now_ns);
	state->sched = KS_SCHED_RUNNING;
}

/* ---- KVM's events. The thread must be known to run, or not be known at all ---- */

static inline void ks_vcpu_arrive(struct ks_vcpu_state *state, uint32_t place, uint64_t now_ns)
{
	/* With no end of a halt before this, what came after a halt exit was no polling. */
	if (state->halt == KS_HALT_POLLING)
		state->halt = KS_HALT_POLLED;
	if (state->place == KS_PLACE_UNKNOWN)
		state->place = KS_PLACE_KVM;
	ks_vcpu_settle(state, now_ns);
	state->sched = KS_SCHED_RUNNING;
	state->place = (uint8_t)place;
}

static inline void ks_vcpu_enter_guest(struct ks_vcpu_state *state, uint64_t now_ns)
{
	if (state->place == KS_PLACE_GUEST)
		ks_vcpu_forget(state);
	ks_vcpu_arrive(state, KS_PLACE_GUEST, now_ns);
	state->halt = KS_HALT_NONE;
}

static inline void ks_vcpu_exit_guest(struct ks_vcpu_state *state, bool halts, uint64_t now_ns)
{
	ks_vcpu_arrive(state, KS_PLACE_KVM, now_ns);
	state->halt = halts ? KS_HALT_POLLING : KS_HALT_NONE;
}

static inline void ks_vcpu_exit_to_vmm(struct ks_vcpu_state *state, uint64_t now_ns)
{
	ks_vcpu_arrive(state, KS_PLACE_VMM, now_ns);
}

/*
 * kvm_vcpu_wakeup. Only this event tells when a halt began, and so where handling the exit ended
 * and polling started. It also finds halts that no exit reason shows, such as PSCI's CPU_SUSPEND.
 * Returns how long a poll took that saved the vCPU from sleeping.
 */
static inline uint64_t ks_vcpu_end_halt(struct ks_vcpu_state *state, uint64_t halt_ns, bool slept,
					uint64_t now_ns)
{
	uint64_t start_ns = now_ns > halt_ns ? now_ns - halt_ns : 0;
	struct ks_held_span *ran = &state->ran;

	if (!slept && state->sched == KS_SCHED_RUNNING) {
		if (state->place == KS_PLACE_UNKNOWN)
			state->place = KS_PLACE_KVM;
		ks_vcpu_release_all(state);
		ks_vcpu_hold(state, ran, now_ns);
	}
	ks_vcpu_release(state, ran, ran->part == KS_PART_POLL ? KS_PART_KVM : ran->part, start_ns);

	uint64_t polled_ns = ran->to_ns - ran->from_ns;

	if (ran->part != KS_PART_UNKNOWN)
		ran->part = KS_PART_POLL;
	if (start_ns < state->slept.to_ns)
		state->slept.part = KS_PART_IDLE;
	/* A signal ends a halt too, and the vCPU then halts again without entering the guest. */
	state->halt = KS_HALT_POLLED;
	state->place = KS_PLACE_KVM;
	ks_vcpu_arrive(state, KS_PLACE_KVM, now_ns);
	return slept ? 0 : polled_ns;
}
