/*
 * transitions.h - the state machine that divides a vCPU thread's time among the parts of its
 * budget. The reader of recordings and the BPF program both run it, so it uses only integers.
 *
 * The includer defines ks_vcpu_charge(), since BPF has no function pointers. No transition may be
 * given a time before the state's @since_ns. Every nanosecond is then charged exactly once.
 */
#pragma once
#include "kvm/vcpu/vcpu_state.h"

/* KVM drops outstanding faults without an event when a vCPU is reset. No disk takes this long. */
#define KS_MISSING_PAGE_EXPIRY_NS UINT64_C(10000000000)

/*
 * All run-queue time is charged as KS_PART_STEAL. Only the includer can tell throttling apart.
 * @part may also be KS_BLOCKED_ON_MEMORY.
 */
static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns);

static inline void ks_vcpu_close(struct ks_vcpu_state *state, uint32_t part, uint64_t now_ns)
{
	if (now_ns > state->since_ns)
		ks_vcpu_charge(state, part, state->since_ns, now_ns);
	state->since_ns = now_ns;
}

/* Charges @held's time before @until_ns to @part. */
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

/* Charges what @held has, and puts the time since the last transition there instead. */
static inline void ks_vcpu_hold(struct ks_vcpu_state *state, struct ks_held_span *held,
				uint64_t now_ns)
{
	ks_vcpu_release(state, held, held->part, held->to_ns);
	held->from_ns = state->since_ns;
	held->to_ns = state->since_ns = now_ns;
	held->part = ks_vcpu_charge_now(state);
}

/* Charges all time up to @now_ns, without a transition. */
static inline void ks_vcpu_settle(struct ks_vcpu_state *state, uint64_t now_ns)
{
	ks_vcpu_release_all(state);
	ks_vcpu_close(state, ks_vcpu_charge_now(state), now_ns);
}

/* Marks the state as unknown, because events after @since_ns are missing. */
static inline void ks_vcpu_forget(struct ks_vcpu_state *state)
{
	ks_vcpu_release_all(state);
	state->sched = KS_SCHED_UNKNOWN;
	state->place = KS_PLACE_UNKNOWN;
	state->halt = KS_HALT_NONE;
	state->in_fault = false;
	state->missing_pages = 0;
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
	if (state->halt == KS_HALT_POLLING)
		state->halt = KS_HALT_POLLED;
	/* Older kernels trace an SVM exit only once the thread can be preempted again. */
	if (state->place == KS_PLACE_GUEST)
		state->place = KS_PLACE_KVM;
}

static inline void ks_vcpu_leave_queue_or_sleep(struct ks_vcpu_state *state, uint64_t now_ns)
{
	if (state->sched != KS_SCHED_ASLEEP) {
		ks_vcpu_close(state, ks_vcpu_charge_now(state), now_ns);
		return;
	}
	ks_vcpu_hold(state, &state->slept, now_ns);
	/* If that was a halt, its end will follow and correct this. */
	if (ks_vcpu_was_called_out(state))
		state->slept.part = KS_PART_BLOCKED;
}

/* Returns false if the thread was not asleep: it can be woken before it has left its CPU. */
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

/* ---- KVM's events. The thread's state must be running or unknown. ---- */

static inline void ks_vcpu_arrive(struct ks_vcpu_state *state, uint32_t place, uint64_t now_ns)
{
	/* No kvm_vcpu_wakeup followed the halt exit, so KVM did not poll. */
	if (state->halt == KS_HALT_POLLING)
		state->halt = KS_HALT_POLLED;
	if (state->place == KS_PLACE_UNKNOWN)
		state->place = KS_PLACE_KVM;
	ks_vcpu_settle(state, now_ns);
	state->sched = KS_SCHED_RUNNING;
	state->place = (uint8_t)place;
	state->in_fault = false;
	if (state->missing_pages && now_ns > state->missing_ns + KS_MISSING_PAGE_EXPIRY_NS)
		state->missing_pages = 0;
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

/* Handles kvm_async_pf_not_present. */
static inline void ks_vcpu_miss_page(struct ks_vcpu_state *state, uint64_t now_ns)
{
	state->missing_pages++;
	state->missing_ns = now_ns;
}

/* Handles kvm_async_pf_ready. A token of all ones, as at a guest's boot, ends every fault. */
static inline void ks_vcpu_get_page(struct ks_vcpu_state *state, uint64_t token)
{
	if ((uint32_t)token == UINT32_MAX)
		state->missing_pages = 0;
	else if (state->missing_pages)
		state->missing_pages--;
}

/*
 * Handles kvm_vcpu_wakeup. Only this event tells when a halt began, and so where exit handling
 * ended and polling started. It also reveals halts that no exit reason shows, such as PSCI's
 * CPU_SUSPEND. Returns the time spent polling if that saved the vCPU from sleeping, and else 0.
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
	if (start_ns < state->slept.to_ns && state->slept.part != KS_BLOCKED_ON_MEMORY)
		state->slept.part = KS_PART_IDLE;
	/* A signal ends a halt too, and the vCPU then halts again without entering the guest. */
	state->halt = KS_HALT_ENDED;
	state->place = KS_PLACE_KVM;
	ks_vcpu_arrive(state, KS_PLACE_KVM, now_ns);
	return slept ? 0 : polled_ns;
}
