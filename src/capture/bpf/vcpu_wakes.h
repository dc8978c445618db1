/* vcpu_wakes.h - the part of vcpu.bpf.c that runs kvm/vcpu/wakes.h. */
#pragma once
#include "capture/bpf/context.h"
#include "capture/bpf/vcpu_threads.h"

/* The reader removes a VM's entry. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VMS);
	__type(key, int32_t);
	__type(value, struct ks_doorbells);
} doorbells SEC(".maps");

/* The reader empties this map at each reading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VCPUS);
	__type(key, struct ks_bpf_waker_key);
	__type(value, struct ks_bpf_waker);
} wakers SEC(".maps");

static struct ks_doorbells no_doorbells;

/* ---- The context ---- */

/* Where the context cannot be told, the running thread may be a bystander, and is not named. */
static __always_inline struct ks_waker current_waker(void)
{
	int32_t tid = (int32_t)bpf_get_current_pid_tgid();

	if (!tid || !hardirq_mask ||
	    preempt_count(setup.preempt_count_from_rq) & (hardirq_mask | SERVING_SOFTIRQ))
		return (struct ks_waker){ .kind = KS_WAKER_INTERRUPT };

	const struct ks_bpf_vcpu *vcpu = vcpu_of(tid);

	if (vcpu)
		return (struct ks_waker){ tid, vcpu->pid,
					  vcpu->state.place == KS_PLACE_VMM ? KS_WAKER_THREAD
									    : KS_WAKER_KVM };

	const struct ks_bpf_thread *thread = thread_of(tid);
	char comm[16];

	bpf_get_current_comm(comm, sizeof(comm));
	return (struct ks_waker){ tid, thread ? thread->pid : 0, ks_waker_kind_of_name(comm) };
}

static __always_inline struct ks_bpf_cpu *this_cpu(void)
{
	uint32_t number = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&cpus, &number);
}

/* ---- Doorbells. The global functions are verified once, and not for each path to them. ---- */

__noinline int ring(int32_t tid, uint64_t address)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);

	if (!vcpu || vcpu->wakes.woke_vhost || vcpu->wakes.doorbell)
		return 0;

	int32_t pid = vcpu->pid;
	struct ks_doorbells *bells = bpf_map_lookup_elem(&doorbells, &pid);

	if (!bells) {
		bpf_map_update_elem(&doorbells, &pid, &no_doorbells, BPF_NOEXIST);
		bells = bpf_map_lookup_elem(&doorbells, &pid);
		if (!bells)
			return 0;
	}

	uint32_t place = ks_doorbells_place(bells, address, tid);

	*ks_doorbell_at(bells, place) =
		ks_doorbell_new(address, tid, vcpu->counts.part_ns[KS_PART_IDLE],
				vcpu->counts.idle_io_ns, bpf_ktime_get_ns());
	vcpu->wakes.doorbell = (uint8_t)(place + 1);
	return 0;
}

static __always_inline void cancel_doorbell(struct ks_bpf_vcpu *vcpu)
{
	int32_t pid = vcpu->pid;
	struct ks_doorbells *bells =
		vcpu->wakes.doorbell ? bpf_map_lookup_elem(&doorbells, &pid) : NULL;

	if (bells)
		ks_doorbells_cancel(bells, &vcpu->wakes);
}

__noinline int latest_doorbell(int32_t pid, int32_t tid)
{
	const struct ks_doorbells *bells = bpf_map_lookup_elem(&doorbells, &pid);

	return bells ? ks_doorbells_latest(bells, tid) : -1;
}

/* Only this writes a vCPU's idle_io_ns. Two interrupts that race both write nearly one value. */
__noinline int answer(int32_t pid, int32_t place)
{
	struct ks_doorbells *bells = place < 0 ? NULL : bpf_map_lookup_elem(&doorbells, &pid);

	if (!bells)
		return 0;

	struct ks_doorbell *bell = ks_doorbell_at(bells, (uint32_t)place);
	struct ks_bpf_vcpu *vcpu = vcpu_of(bell->tid);

	bell->is_open = false;
	if (!vcpu)
		return 0;

	/* In this order, a sleep that is charged meanwhile is missed, and never counted twice. */
	uint64_t idle_ns = *(volatile uint64_t *)&vcpu->counts.part_ns[KS_PART_IDLE];

	barrier();
	ks_doorbell_credit(bell,
			   idle_ns + ks_uncharged_idle_ns(&vcpu->state, 0, bpf_ktime_get_ns()),
			   &vcpu->counts.idle_io_ns);
	return 0;
}

/* ---- Interrupts and wake-ups ---- */

static __always_inline void count_interrupt(int32_t tid)
{
	struct ks_bpf_thread *thread = thread_of(tid);

	if (thread)
		thread->counts.interrupts++;
}

static __always_inline void raise_interrupt(void)
{
	struct ks_bpf_cpu *cpu = this_cpu();

	if (!cpu)
		return;

	struct ks_waker waker = current_waker(), origin = ks_waker_origin(&cpu->wakes, &waker);

	cpu->wakes.raiser_tid = waker.tid;
	cpu->wakes.raised_ns = bpf_ktime_get_ns();
	cpu->wakes.was_matched = origin.vm_pid;
	cpu->wakes.doorbell =
		origin.kind == KS_WAKER_THREAD ? latest_doorbell(origin.vm_pid, 0) : -1;
	answer(origin.vm_pid, cpu->wakes.doorbell);
	count_interrupt(origin.tid);
}

static __always_inline void name_waker(struct ks_bpf_task *task, const struct ks_waker *origin)
{
	uint64_t pid_tid = bpf_get_current_pid_tgid();
	const struct ks_bpf_thread *thread = thread_of(origin->tid);

	*task = (struct ks_bpf_task){ origin->vm_pid, origin->tid, "" };
	if (origin->tid && origin->tid == (int32_t)pid_tid) {
		task->pid = (int32_t)(pid_tid >> 32);
		bpf_get_current_comm(task->comm, sizeof(task->comm));
	} else if (thread) {
		__builtin_memcpy(task->comm, thread->comm, sizeof(task->comm));
	}
}

__noinline int answer_woken(int32_t pid, int32_t tid, bool was_matched)
{
	struct ks_doorbells *bells = bpf_map_lookup_elem(&doorbells, &pid);
	struct ks_bpf_cpu *cpu = this_cpu();

	if (!bells || !cpu)
		return 0;

	int32_t own = latest_doorbell(pid, tid);

	if (!was_matched || ks_doorbells_rematch(bells, &cpu->wakes, tid, own))
		answer(pid, own < 0 ? latest_doorbell(pid, 0) : own);
	return 0;
}

static __always_inline void wake_vcpu(const struct ks_wake_cpu *cpu, const struct ks_waker *waker,
				      struct ks_bpf_vcpu *vcpu)
{
	uint64_t now_ns = bpf_ktime_get_ns();

	vcpu->wakes.source = ks_wake_source_of(cpu, waker, vcpu->pid, now_ns);
	if (vcpu->wakes.source != KS_WOKEN_BY_DEVICE)
		return;

	struct ks_waker origin = ks_waker_origin(cpu, waker);
	bool was_matched = ks_wake_cpu_has_raised(cpu, waker, now_ns) && cpu->was_matched;

	name_waker(&vcpu->waker, &origin);
	if (!ks_vcpu_may_have_halted(&vcpu->state))
		return;
	if (!was_matched)
		count_interrupt(origin.tid);
	if (origin.kind != KS_WAKER_VHOST)
		answer_woken(vcpu->pid, vcpu->tid, was_matched);
}

static __always_inline void kick_thread(const struct ks_waker *waker, struct ks_bpf_thread *thread)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of(waker->tid);

	thread->counts.kicks++;
	if (vcpu && ks_waker_kind_of_name(thread->comm) == KS_WAKER_VHOST) {
		vcpu->wakes.woke_vhost = true;
		cancel_doorbell(vcpu);
	}
}

static __always_inline void note_waking(int32_t tid)
{
	struct ks_bpf_cpu *cpu = this_cpu();

	if (!cpu)
		return;

	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);
	struct ks_bpf_thread *thread = vcpu ? NULL : thread_of(tid);
	int32_t waker_tid = (int32_t)bpf_get_current_pid_tgid();

	/* Most wake-ups concern no VM, and their context is dear to find. */
	if (!vcpu && !thread && !vcpu_of(waker_tid) && !thread_of(waker_tid)) {
		ks_wake_cpu_relay(&cpu->wakes, &(struct ks_waker){ 0 }, tid);
		return;
	}

	struct ks_waker waker = current_waker();

	if (vcpu)
		wake_vcpu(&cpu->wakes, &waker, vcpu);
	else if (!thread)
		ks_wake_cpu_relay(&cpu->wakes, &waker, tid);
	else if (waker.kind == KS_WAKER_KVM && waker.vm_pid == thread->pid)
		kick_thread(&waker, thread);
}

/* Handles the entry that follows a wake-up or a doorbell. */
static __always_inline void count_wake(struct ks_bpf_vcpu *vcpu)
{
	if (ks_wakes_count(&vcpu->wakes, vcpu->wakes.ended_by, vcpu->counts.woken_by)) {
		struct ks_bpf_waker_key key = { vcpu->tid, vcpu->waker.tid };
		struct ks_bpf_waker *known = bpf_map_lookup_elem(&wakers, &key);
		struct ks_bpf_waker first = { 1, vcpu->waker };

		if (known)
			known->wakes++;
		else
			bpf_map_update_elem(&wakers, &key, &first, BPF_ANY);
	}
	vcpu->wakes = (struct ks_wakes){ 0 };
}
