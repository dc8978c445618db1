/*
 * vcpu.bpf.c - sums each vCPU's budget in the kernel.
 *
 * A thread's entry needs no lock. While it runs only its own events touch it, and otherwise only
 * the scheduler's, which hold its run queue's lock. So a program on the thread's own event must
 * not be preempted: it would resume with a time from before the wait, and charge the wait twice.
 */
#include "capture/bpf/load.h"
#include "capture/bpf/vcpu_wakes.h"
#include "kvm/arch/decode.h"
#include "kvm/vcpu/transitions.h"

/* From Linux 6.10 on. */
extern void bpf_preempt_disable(void) __ksym __weak;
extern void bpf_preempt_enable(void) __ksym __weak;

uint64_t dropped_events;
bool started; /* all programs are attached */

/* The initial value of a thread's entry, which would not fit on the BPF stack. */
static struct ks_bpf_vcpu blank;

static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns)
{
	uint64_t index = part;

	if (part == KS_PART_BLOCKED && state->place == KS_PLACE_VMM &&
	    to_ns >= from_ns + KS_MIN_STOP_NS)
		((struct ks_bpf_vcpu *)state)->counts.stopped_ns += to_ns - from_ns;
	if (part == KS_BLOCKED_ON_MEMORY) {
		((struct ks_bpf_vcpu *)state)->counts.blocked_memory_ns += to_ns - from_ns;
		index = KS_PART_BLOCKED;
	}
	/* The verifier has to see the bound on the very register that is used. */
	barrier_var(index);
	if (index < KS_PART_COUNT)
		((struct ks_bpf_vcpu *)state)->counts.part_ns[index] += to_ns - from_ns;
}

/* CPUs can read the clock in one order, and then take a run queue's lock in the other. */
static __always_inline uint64_t not_before(const struct ks_bpf_vcpu *vcpu, uint64_t now_ns)
{
	return now_ns > vcpu->state.since_ns ? now_ns : vcpu->state.since_ns;
}

static __always_inline void end_vcpu_wait(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
					  uint64_t now_ns)
{
	uint64_t from_ns = vcpu->state.since_ns;

	if (vcpu->state.sched != KS_SCHED_WAITING)
		return;
	ks_vcpu_close(&vcpu->state, KS_PART_THROTTLED,
		      from_ns + end_wait(&vcpu->wait, vcpu->tid, task, from_ns, now_ns));
	ks_vcpu_close(&vcpu->state, KS_PART_STEAL, now_ns);
}

static __always_inline void count_latency(struct ks_bpf_vcpu *vcpu, uint64_t latency_ns)
{
	vcpu->latencies[ks_bpf_bucket(latency_ns >> KS_BPF_LATENCY_UNIT_BITS,
				      KS_BPF_LATENCY_BITS)]++;
}

/* ---- The scheduler's events ---- */

static __always_inline void add_slice(struct ks_bpf_cpu *history, struct task_struct___vcpu *task,
				      int32_t tid, uint64_t start_ns)
{
	struct ks_bpf_slice *slice = &history->slices[history->count % KS_BPF_SLICES];

	slice->start_ns = start_ns;
	slice->task.pid = tid ? BPF_CORE_READ(task, tgid) : 0;
	slice->task.tid = tid;
	BPF_CORE_READ_INTO(&slice->task.comm, task, comm);
	history->count++;
}

static __always_inline void switch_out(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				       bool preempted, uint32_t cpu, uint64_t now_ns)
{
	uint64_t state = state_of(task);

	ks_vcpu_switch_out(&vcpu->state, preempted || !state, now_ns);
	vcpu->woken_ns = 0;
	vcpu->ended = state & TASK_DEAD;
	if (vcpu->state.sched == KS_SCHED_WAITING)
		start_wait(&vcpu->wait, task, cpu, now_ns);
}

static __always_inline void switch_in(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				      uint64_t now_ns)
{
	end_vcpu_wait(vcpu, task, now_ns);
	if (vcpu->woken_ns)
		count_latency(vcpu, now_ns - vcpu->woken_ns);
	vcpu->woken_ns = 0;
	ks_vcpu_switch_in(&vcpu->state, now_ns);
}

/* This function is global, so that its paths do not multiply those of the vCPUs' in the verifier.
 */
__noinline int switch_threads(uint64_t prev, uint64_t next, int32_t next_tid, bool preempted,
			      uint64_t now_ns)
{
	struct task_struct___vcpu *task = (void *)next;
	struct ks_bpf_thread *thread = prev ? thread_of((int32_t)bpf_get_current_pid_tgid()) : NULL;
	uint32_t cpu = bpf_get_smp_processor_id();

	if (thread)
		switch_thread_out(thread, (void *)prev, preempted, cpu, now_ns);
	thread = next ? thread_of(next_tid) : NULL;
	if (thread)
		switch_thread_in(thread, task, cpu, now_ns);
	return 0;
}

SEC("raw_tp/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct___vcpu *prev,
	     struct task_struct___vcpu *next)
{
	uint32_t cpu = bpf_get_smp_processor_id();
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);
	uint64_t now_ns = bpf_ktime_get_ns();
	int32_t prev_tid = (int32_t)bpf_get_current_pid_tgid(), next_tid = BPF_CORE_READ(next, pid);

	if (!history)
		return 0;
	if (!history->count)
		add_slice(history, prev, prev_tid, interval_start_ns);

	const struct ks_bpf_slice *last = &history->slices[(history->count - 1) % KS_BPF_SLICES];
	struct ks_bpf_vcpu *vcpu = vcpu_of(prev_tid);

	if (!prev_tid && now_ns > last->start_ns)
		history->idle_ns += now_ns - last->start_ns;
	if (vcpu)
		switch_out(vcpu, prev, preempted, cpu, not_before(vcpu, now_ns));

	uint64_t other_prev = vcpu ? 0 : (uint64_t)prev;

	vcpu = vcpu_of(next_tid);
	if (vcpu)
		switch_in(vcpu, next, not_before(vcpu, now_ns));
	if (may_be_of_vm(prev_tid) || may_be_of_vm(next_tid))
		switch_threads(other_prev, vcpu ? 0 : (uint64_t)next, next_tid, preempted, now_ns);
	add_slice(history, next, next_tid, now_ns);
	return 0;
}

SEC("raw_tp/sched_waking")
int BPF_PROG(on_waking, struct task_struct___vcpu *task)
{
	note_waking(BPF_CORE_READ(task, pid));
	return 0;
}

SEC("raw_tp/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct___vcpu *task)
{
	int32_t tid = BPF_CORE_READ(task, pid);
	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);
	struct ks_bpf_thread *thread = vcpu ? NULL : thread_of(tid);

	if (thread)
		wake_thread(thread, task);
	if (!vcpu || !ks_vcpu_wake(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns())))
		return 0;
	vcpu->woken_ns = vcpu->state.since_ns;
	start_wait(&vcpu->wait, task, cpu_of(task), vcpu->woken_ns);
	return 0;
}

/* This fires in the thread that has started @task. */
SEC("raw_tp/sched_wakeup_new")
int BPF_PROG(on_new_task, struct task_struct___vcpu *task)
{
	uint64_t pid_tid = bpf_get_current_pid_tgid();
	int32_t pid = (int32_t)(pid_tid >> 32), tid = (int32_t)pid_tid;

	if (BPF_CORE_READ(task, tgid) == pid && (thread_of(tid) || vcpu_of(tid)) &&
	    !add_thread(task, pid))
		__sync_fetch_and_add(&dropped_events, 1);
	return 0;
}

SEC("raw_tp/sched_migrate_task")
int BPF_PROG(on_migrate, struct task_struct___vcpu *task, uint32_t cpu)
{
	int32_t tid = BPF_CORE_READ(task, pid);
	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);
	struct ks_bpf_thread *thread = vcpu ? NULL : thread_of(tid);

	if (vcpu && vcpu->state.sched == KS_SCHED_WAITING) {
		end_vcpu_wait(vcpu, task, not_before(vcpu, bpf_ktime_get_ns()));
		move_wait(&vcpu->wait, cpu);
	} else if (thread && thread->part == KS_PART_STEAL) {
		end_thread_wait(thread, task, bpf_ktime_get_ns());
		move_wait(&thread->wait, cpu);
	}
	return 0;
}

/* ---- Timers and interrupts ---- */

SEC("raw_tp/hrtimer_expire_entry")
int BPF_PROG(on_timer)
{
	struct ks_bpf_cpu *cpu = this_cpu();

	if (!cpu)
		return 0;
	cpu->wakes.in_timer = true;
	if (!hardirq_mask)
		find_hardirq_mask(setup.preempt_count_from_rq);
	/* On a CPU that never switches, only the tick shows what runs. */
	if (started && !cpu->count)
		add_slice(cpu, (void *)bpf_get_current_task(), (int32_t)bpf_get_current_pid_tgid(),
			  interval_start_ns);
	return 0;
}

SEC("raw_tp/hrtimer_expire_exit")
int BPF_PROG(on_timer_end)
{
	struct ks_bpf_cpu *cpu = this_cpu();

	if (cpu)
		cpu->wakes.in_timer = false;
	return 0;
}

SEC("raw_tp/kvm_set_irq")
int BPF_PROG(on_irq_line, uint32_t gsi, int level)
{
	if (level)
		raise_interrupt();
	return 0;
}

SEC("raw_tp/kvm_msi_set_irq")
int BPF_PROG(on_msi)
{
	raise_interrupt();
	return 0;
}

/* ---- KVM's events ---- */

static __always_inline struct ks_bpf_vcpu *add_vcpu(uint64_t pid_tid)
{
	struct task_struct___vcpu *task = (void *)bpf_get_current_task();
	uint64_t first_ns = BPF_CORE_READ(task, start_time);
	int32_t tid = (int32_t)pid_tid;

	if (!started)
		return NULL;
	*ks_bpf_tid_mark(&marks, tid) = true;
	bpf_map_update_elem(&vcpus, &tid, &blank, BPF_NOEXIST);

	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);

	if (!vcpu) {
		__sync_fetch_and_add(&dropped_events, 1);
		return NULL;
	}
	vcpu->state.since_ns = first_ns > interval_start_ns ? first_ns : interval_start_ns;
	vcpu->first_ns = vcpu->state.since_ns;
	vcpu->vcpu = -1;
	vcpu->tid = tid;
	vcpu->pid = (int32_t)(pid_tid >> 32);
	return vcpu;
}

static __always_inline struct ks_bpf_vcpu *running_vcpu(void)
{
	uint64_t pid_tid = bpf_get_current_pid_tgid();
	struct ks_bpf_vcpu *vcpu = vcpu_of((int32_t)pid_tid);

	if (!vcpu)
		return add_vcpu(pid_tid);
	/* The reader may have entered the thread as asleep just before it woke. */
	if (vcpu->state.sched > KS_SCHED_RUNNING)
		ks_vcpu_forget(&vcpu->state);
	return vcpu;
}

static __always_inline uint32_t read_number(const void *record,
					    const volatile struct ks_bpf_number *where)
{
	uint32_t value = 0;

	if (!where->is_there)
		return 0;
	/* x86 and arm64 have an exit's reason in these places. */
	switch (where->offset) {
	case 8:
		return LOAD(u32, record, 8);
	case 12:
		return LOAD(u32, record, 12);
	case 24:
		return LOAD(u32, record, 24);
	}
	bpf_probe_read_kernel(&value, sizeof(value), record + where->offset);
	return value;
}

SEC("raw_tp/kvm_entry")
int on_entry(void *context)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (!vcpu)
		return 0;
	if (ks_wakes_are_pending(&vcpu->wakes))
		count_wake(vcpu);
	ks_vcpu_enter_guest(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns()));
	return 0;
}

/* This returns 1, because 0 would drop the event from everyone's perf recordings. */
SEC("tracepoint")
int on_exit(void *record)
{
	uint32_t first = read_number(record, &setup.reason[0]);
	uint32_t second = read_number(record, &setup.reason[1]);
	bool halts = false;

	for (uint32_t i = 0; i < KS_BPF_MAX_HALTS && i < setup.halt_count && !halts; i++)
		halts = setup.halts[i][0] == first && setup.halts[i][1] == second;

	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (!vcpu)
		return 1;
	if (vcpu->vcpu < 0 && setup.vcpu_id.is_there)
		vcpu->vcpu = (int32_t)read_number(record, &setup.vcpu_id);
	ks_vcpu_exit_guest(&vcpu->state, halts, not_before(vcpu, bpf_ktime_get_ns()));
	vcpu->counts.exits++;
	vcpu->exit_has_device = false;
	return 1;
}

static __always_inline void exit_to_vmm(void)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (!vcpu)
		return;
	ks_wakes_count(&vcpu->wakes, KS_WOKEN_BY_SIGNAL, vcpu->counts.woken_by);
	cancel_doorbell(vcpu);
	ks_vcpu_exit_to_vmm(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns()));
}

static __always_inline void end_halt(uint64_t halt_ns, bool slept)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (!vcpu)
		return;
	ks_wakes_end_halt(&vcpu->wakes, slept, vcpu->counts.woken_by);
	ks_vcpu_count_halt(&vcpu->counts, slept,
			   ks_vcpu_end_halt(&vcpu->state, halt_ns, slept,
					    not_before(vcpu, bpf_ktime_get_ns())));
}

SEC("raw_tp/kvm_userspace_exit")
int BPF_PROG(on_exit_to_vmm)
{
	exit_to_vmm();
	return 0;
}

SEC("raw_tp/kvm_vcpu_wakeup")
int BPF_PROG(on_halt_end, uint64_t halt_ns, bool slept)
{
	end_halt(halt_ns, slept);
	return 0;
}

/* Linux 7 gets these in place of the two above. Old verifiers refuse the calls even if unreached.
 */
SEC("raw_tp/kvm_userspace_exit")
int BPF_PROG(on_exit_to_vmm_unpreempted)
{
	bpf_preempt_disable();
	exit_to_vmm();
	bpf_preempt_enable();
	return 0;
}

SEC("raw_tp/kvm_vcpu_wakeup")
int BPF_PROG(on_halt_end_unpreempted, uint64_t halt_ns, bool slept)
{
	bpf_preempt_disable();
	end_halt(halt_ns, slept);
	bpf_preempt_enable();
	return 0;
}

/* These change only what the next sleep counts as, so they may be preempted. */
static __always_inline int begin_fault(void)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of((int32_t)bpf_get_current_pid_tgid());

	if (vcpu)
		vcpu->state.in_fault = true;
	return 0;
}

SEC("raw_tp/kvm_page_fault")
int BPF_PROG(on_x86_fault)
{
	return begin_fault();
}

SEC("raw_tp/kvm_guest_fault")
int BPF_PROG(on_arm64_fault)
{
	return begin_fault();
}

SEC("raw_tp/kvm_async_pf_not_present")
int BPF_PROG(on_page_missing)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of((int32_t)bpf_get_current_pid_tgid());

	if (vcpu)
		ks_vcpu_miss_page(&vcpu->state, bpf_ktime_get_ns());
	return 0;
}

SEC("raw_tp/kvm_async_pf_ready")
int BPF_PROG(on_page_ready, uint64_t token)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of((int32_t)bpf_get_current_pid_tgid());

	if (vcpu) {
		ks_vcpu_get_page(&vcpu->state, token);
		ks_wakes_get_page(&vcpu->wakes);
	}
	return 0;
}

static __always_inline int access_device(uint64_t device, uint64_t address, bool writes)
{
	int32_t tid = (int32_t)bpf_get_current_pid_tgid();
	struct ks_bpf_vcpu *vcpu = vcpu_of(tid);

	if (vcpu && !vcpu->exit_has_device) {
		vcpu->exit_has_device = true;
		vcpu->state.in_fault = false;
		ks_device_vote_add(&vcpu->counts.busiest, device, 1);
	}
	if (writes && ks_may_be_doorbell(address))
		ring(tid, address);
	return 0;
}

SEC("raw_tp/kvm_mmio")
int BPF_PROG(on_mmio, int type, int len, uint64_t gpa)
{
	return access_device(KS_DEVICE_PAGE(gpa), gpa, type == KS_MMIO_WRITE);
}

/* On Intel, a write that only signals an eventfd, as a virtio doorbell does, fires no kvm_mmio. */
SEC("raw_tp/kvm_fast_mmio")
int BPF_PROG(on_fast_mmio, uint64_t gpa)
{
	return access_device(KS_DEVICE_PAGE(gpa), gpa, true);
}

SEC("raw_tp/kvm_pio")
int BPF_PROG(on_port, uint32_t write, uint32_t port)
{
	return access_device(KS_DEVICE_PORT | port, KS_DEVICE_PORT | port, write);
}
