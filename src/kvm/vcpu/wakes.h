/*
 * wakes.h - what ends a vCPU's halts, and which of its idle time waits for I/O. The reader of
 * recordings and the BPF program both run this, so it uses only integers.
 *
 * Whatever makes a halted vCPU runnable also wakes its thread, and sched_waking fires in that
 * context. This holds with APICv, AVIC and a GIC alike: software posts an interrupt to a halted
 * vCPU and then wakes it. Only hardware that posts one, as an IOMMU or Intel's IPI virtualisation
 * does, leaves the wake-up to a host interrupt that tells nothing.
 */
#pragma once
#include "kvm/vcpu/vcpu_state.h"

/* BPF's verifier follows these best where they are used. */
#define KS_WAKES_INLINE static inline __attribute__((always_inline))

/* ---- Who wakes ---- */

/* From raising an interrupt to waking its vCPU takes far less, even on an emulated host. */
#define KS_RAISE_TO_WAKE_NS 500000

enum ks_waker_kind {
	KS_WAKER_THREAD,
	KS_WAKER_INTERRUPT, /* of the host, hard or soft */
	KS_WAKER_KVM,	    /* a vCPU thread that is handling an exit in the kernel */
	KS_WAKER_VHOST,
	KS_WAKER_PIT,
	KS_WAKER_KWORKER,
};

/* The context in which an event fired. */
struct ks_waker {
	int32_t tid;	/* 0 in an interrupt */
	int32_t vm_pid; /* the VM that the thread works for, or 0 */
	uint32_t kind;
};

/* All zeroes is a CPU that has had no event. */
struct ks_wake_cpu {
	bool in_timer; /* an hrtimer's function runs */

	/* The latest interrupt that was raised here for a guest. */
	bool was_matched; /* its VM was known, so it has been matched with a doorbell */
	int32_t doorbell; /* the one that it answered, or -1 */
	int32_t raiser_tid;
	uint64_t raised_ns;

	/* An irqfd leaves all but a plain MSI to a kworker of the same CPU. */
	int32_t relay_tid;
	struct ks_waker relayed;
};

KS_WAKES_INLINE bool ks_comm_starts_with(const char *comm, const char *prefix)
{
	for (unsigned int i = 0; prefix[i]; i++)
		if (comm[i] != prefix[i])
			return false;
	return true;
}

/* @comm has room for 16 bytes. */
KS_WAKES_INLINE uint32_t ks_waker_kind_of_name(const char *comm)
{
	return ks_comm_starts_with(comm, "vhost-")     ? KS_WAKER_VHOST
	       : ks_comm_starts_with(comm, "kvm-pit/") ? KS_WAKER_PIT
	       : ks_comm_starts_with(comm, "kworker/") ? KS_WAKER_KWORKER
						       : KS_WAKER_THREAD;
}

/* Notes that @waker wakes @tid, which belongs to no VM and so may be a kworker. */
KS_WAKES_INLINE void ks_wake_cpu_relay(struct ks_wake_cpu *cpu, const struct ks_waker *waker,
				       int32_t tid)
{
	if (waker->vm_pid && waker->kind != KS_WAKER_KVM) {
		cpu->relay_tid = tid;
		cpu->relayed = *waker;
	} else if (cpu->relay_tid == tid) {
		cpu->relay_tid = 0;
	}
}

KS_WAKES_INLINE bool ks_wake_cpu_has_raised(const struct ks_wake_cpu *cpu,
					    const struct ks_waker *waker, uint64_t now_ns)
{
	return cpu->raiser_tid == waker->tid && cpu->raised_ns &&
	       now_ns - cpu->raised_ns < KS_RAISE_TO_WAKE_NS;
}

/* Returns the thread on whose behalf @waker raises an interrupt. */
KS_WAKES_INLINE struct ks_waker ks_waker_origin(const struct ks_wake_cpu *cpu,
						const struct ks_waker *waker)
{
	return waker->kind == KS_WAKER_KWORKER && waker->tid == cpu->relay_tid ? cpu->relayed
									       : *waker;
}

/* @waker wakes a vCPU of the VM @vm_pid. Later events may show a page fault or a signal instead. */
KS_WAKES_INLINE uint8_t ks_wake_source_of(const struct ks_wake_cpu *cpu,
					  const struct ks_waker *waker, int32_t vm_pid,
					  uint64_t now_ns)
{
	if (waker->kind == KS_WAKER_PIT || (waker->kind == KS_WAKER_INTERRUPT && cpu->in_timer))
		return KS_WOKEN_BY_TIMER;
	if (waker->kind == KS_WAKER_INTERRUPT || waker->kind == KS_WAKER_KWORKER)
		return ks_wake_cpu_has_raised(cpu, waker, now_ns) ? KS_WOKEN_BY_DEVICE
								  : KS_WOKEN_BY_UNKNOWN;
	return waker->kind == KS_WAKER_KVM && waker->vm_pid == vm_pid ? KS_WOKEN_BY_VCPU
								      : KS_WOKEN_BY_DEVICE;
}

/* ---- A vCPU's halts ---- */

/* One vCPU's state from an exit to the next entry, at which it becomes all zeroes again. */
struct ks_wakes {
	uint8_t source;	  /* of the thread's latest wake-up */
	uint8_t ended_by; /* the source of the wake-up that ended a halt */
	bool has_slept;	  /* in a halt that has ended, and is not counted yet */
	bool woke_vhost;
	uint8_t doorbell; /* the one that this exit rang, from 1 */
};

KS_WAKES_INLINE bool ks_wakes_are_pending(const struct ks_wakes *wakes)
{
	return wakes->source | wakes->has_slept | wakes->woke_vhost | wakes->doorbell;
}

/* A vCPU that has not halted is woken because a lock or a page is free, or because it resumes. */
KS_WAKES_INLINE bool ks_vcpu_may_have_halted(const struct ks_vcpu_state *state)
{
	return state->place == KS_PLACE_UNKNOWN || (state->place == KS_PLACE_KVM && state->halt);
}

/* Counts the halt that has ended, if there is one. Returns whether a device ended it. */
KS_WAKES_INLINE bool ks_wakes_count(struct ks_wakes *wakes, uint8_t source, uint64_t *woken_by)
{
	if (!wakes->has_slept)
		return false;
	wakes->has_slept = false;
	woken_by[source % KS_WAKE_SOURCE_SLOTS]++;
	return source == KS_WOKEN_BY_DEVICE;
}

/* Handles kvm_vcpu_wakeup. If the halt before it led to no entry, no interrupt had ended that. */
KS_WAKES_INLINE void ks_wakes_end_halt(struct ks_wakes *wakes, bool slept, uint64_t *woken_by)
{
	ks_wakes_count(wakes,
		       wakes->ended_by == KS_WOKEN_BY_DEVICE ? KS_WOKEN_BY_UNKNOWN
							     : wakes->ended_by,
		       woken_by);
	wakes->has_slept = slept;
	wakes->ended_by = wakes->source;
	wakes->source = KS_WOKEN_BY_UNKNOWN;
}

/* Handles kvm_async_pf_ready, which the vCPU fires after a kworker has woken it. */
KS_WAKES_INLINE void ks_wakes_get_page(struct ks_wakes *wakes)
{
	if (wakes->ended_by == KS_WOKEN_BY_UNKNOWN)
		wakes->ended_by = KS_WOKEN_BY_PAGE_FAULT;
}

/* ---- Waiting for I/O ---- */

/*
 * A request is outstanding from a doorbell until the interrupt that answers it. Nothing on the host
 * ties the two together, so an interrupt is taken to answer the VM's latest open doorbell. A quick
 * device's pairs then nest within a slow one's. A doorbell that is never answered counts for
 * nothing. vhost is left out: it serves network interfaces, whose interrupts come unasked.
 */
#define KS_DOORBELLS 8

struct ks_doorbell {
	uint64_t address, rung_ns;
	uint64_t other_idle_ns; /* the vCPU's idle time until then that was no wait for I/O */
	int32_t tid;
	bool is_open;
};

/* The latest doorbells of one VM. */
struct ks_doorbells {
	struct ks_doorbell slots[KS_DOORBELLS];
};

KS_WAKES_INLINE struct ks_doorbell *ks_doorbell_at(struct ks_doorbells *bells, uint32_t place)
{
	return &bells->slots[place % KS_DOORBELLS];
}

/* The vCPU @tid has idled @idle_ns so far, and @io_ns of that for I/O. */
KS_WAKES_INLINE struct ks_doorbell ks_doorbell_new(uint64_t address, int32_t tid, uint64_t idle_ns,
						   uint64_t io_ns, uint64_t now_ns)
{
	return (struct ks_doorbell){ address, now_ns, idle_ns > io_ns ? idle_ns - io_ns : 0, tid,
				     true };
}

/* Apart from doorbells, KVM itself handles writes only to a PC's timers and interrupt chips. */
KS_WAKES_INLINE bool ks_may_be_doorbell(uint64_t address)
{
	if (address & KS_DEVICE_PORT)
		return (address & ~KS_DEVICE_PORT) >= 0x1000;
	return address < 0xfec00000 || address > UINT32_MAX;
}

/* Returns the slot for a doorbell: its own if it has one, or else a closed one or the oldest. */
KS_WAKES_INLINE uint32_t ks_doorbells_place(const struct ks_doorbells *bells, uint64_t address,
					    int32_t tid)
{
	uint64_t oldest_ns = UINT64_MAX;
	uint32_t place = 0;

	for (uint32_t i = 0; i < KS_DOORBELLS; i++) {
		const struct ks_doorbell *bell = &bells->slots[i];
		uint64_t rung_ns = bell->rung_ns * bell->is_open;

		if (bell->address == address && bell->tid == tid)
			return i;
		if (rung_ns < oldest_ns) {
			oldest_ns = rung_ns;
			place = i;
		}
	}
	return place;
}

/* Returns the latest open doorbell of the vCPU @tid, or with 0 of any; -1 if there is none. */
KS_WAKES_INLINE int32_t ks_doorbells_latest(const struct ks_doorbells *bells, int32_t tid)
{
	uint64_t latest_ns = 0;
	int32_t latest = -1;

	for (int32_t i = 0; i < KS_DOORBELLS; i++) {
		const struct ks_doorbell *bell = &bells->slots[i];
		uint64_t rung_ns = bell->rung_ns * bell->is_open;

		if (rung_ns > latest_ns && (!tid || bell->tid == tid)) {
			latest_ns = rung_ns;
			latest = i;
		}
	}
	return latest;
}

/* Takes back the doorbell of this exit, which turns out to be for the VMM itself or for vhost. */
KS_WAKES_INLINE void ks_doorbells_cancel(struct ks_doorbells *bells, struct ks_wakes *wakes)
{
	if (wakes->doorbell)
		ks_doorbell_at(bells, wakes->doorbell - 1u)->is_open = false;
	wakes->doorbell = 0;
}

/*
 * An interrupt wakes a vCPU whose latest open doorbell is @own, which may be -1. Returns whether
 * the interrupt has yet to answer one. If it was matched with another vCPU's, that is opened again.
 */
KS_WAKES_INLINE bool ks_doorbells_rematch(struct ks_doorbells *bells, const struct ks_wake_cpu *cpu,
					  int32_t tid, int32_t own)
{
	if (own < 0 || cpu->doorbell < 0)
		return false;

	struct ks_doorbell *matched = ks_doorbell_at(bells, (uint32_t)cpu->doorbell);

	if (matched->tid == tid)
		return false;
	matched->is_open = true;
	return true;
}

/* Returns the idle time between @from_ns and @to_ns that @state has not charged yet. */
KS_WAKES_INLINE uint64_t ks_uncharged_idle_ns(const struct ks_vcpu_state *state, uint64_t from_ns,
					      uint64_t to_ns)
{
	uint64_t start_ns = state->slept.from_ns, end_ns = state->slept.to_ns;

	if (ks_vcpu_part_now(state) == KS_PART_IDLE) {
		start_ns = state->since_ns;
		end_ns = to_ns;
	} else if (state->slept.part != KS_PART_IDLE) {
		return 0;
	}
	start_ns = start_ns > from_ns ? start_ns : from_ns;
	end_ns = end_ns < to_ns ? end_ns : to_ns;
	return end_ns > start_ns ? end_ns - start_ns : 0;
}

/* Adds to *@io_ns all that the vCPU has idled since it rang @bell. It has idled @idle_ns in all. */
KS_WAKES_INLINE void ks_doorbell_credit(const struct ks_doorbell *bell, uint64_t idle_ns,
					uint64_t *io_ns)
{
	if (idle_ns > bell->other_idle_ns + *io_ns)
		*io_ns = idle_ns - bell->other_idle_ns;
}
