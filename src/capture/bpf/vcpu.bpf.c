/*
 * vcpu.bpf.c - sums each vCPU's budget in the kernel.
 *
 * A thread's entry needs no lock. While it runs only its own events touch it, and otherwise only
 * the scheduler's, which hold its run queue's lock. So a program on the thread's own event must
 * not be preempted: it would resume with a time from before the wait, and charge the wait twice.
 */
#include "capture/bpf/buckets.h"
#include "capture/bpf/vcpu_maps.h"
#include "kvm/vcpu/transitions.h"

#define TASK_DEAD 0x80

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct rq {
	uint64_t clock_task, clock_pelt;
	unsigned long lost_idle_time;
};

struct cfs_rq {
	struct rq *rq;
	int throttle_count;
	uint64_t throttled_clock_self_time; /* from Linux 6.6 on */
	uint64_t throttled_clock_pelt_time; /* from 5.19 on */
	uint64_t throttled_clock_task_time;
};

struct sched_entity {
	struct cfs_rq *cfs_rq;
};

struct thread_info___vcpu {
	uint32_t cpu; /* from 5.16 on */
};

struct task_struct___vcpu {
	struct thread_info___vcpu thread_info;
	unsigned int __state; /* from 5.14 on */
	long state;
	unsigned int cpu;
	struct sched_entity se;
	int pid, tgid;
	uint64_t start_time;
	char comm[16];
};
#pragma clang attribute pop

/* From Linux 6.10 on. */
extern void bpf_preempt_disable(void) __ksym __weak;
extern void bpf_preempt_enable(void) __ksym __weak;

const volatile struct ks_bpf_vcpu_setup setup;
uint64_t interval_start_ns; /* no thread's time begins before it */
uint64_t dropped_events;
bool started; /* all programs are attached */

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_VCPUS);
	__type(key, int32_t);
	__type(value, struct ks_bpf_vcpu);
} vcpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1); /* one for each possible CPU, once loaded */
	__type(key, uint32_t);
	__type(value, struct ks_bpf_cpu);
} cpus SEC(".maps");

/* The reader empties this map at each reading. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, KS_BPF_MAX_STEALS);
	__type(key, struct ks_bpf_steal_key);
	__type(value, struct ks_bpf_steal);
} steals SEC(".maps");

/* The initial value of a thread's entry, which would not fit on the BPF stack. */
static struct ks_bpf_vcpu blank;

static inline void ks_vcpu_charge(struct ks_vcpu_state *state, uint32_t part, uint64_t from_ns,
				  uint64_t to_ns)
{
	uint64_t index = part;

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

static __always_inline struct ks_bpf_vcpu *vcpu_of(int32_t tid)
{
	struct ks_bpf_vcpu *vcpu = bpf_map_lookup_elem(&vcpus, &tid);

	return vcpu && !vcpu->ended ? vcpu : NULL;
}

/* ---- Waits ---- */

static __always_inline struct cfs_rq *queue_of(struct task_struct___vcpu *task)
{
	return bpf_core_field_exists(task->se.cfs_rq) ? BPF_CORE_READ(task, se.cfs_rq) : NULL;
}

/* This total includes throttling by the cgroups above, and grows only when a throttling ends. */
static __always_inline uint64_t throttled_total_ns(struct cfs_rq *queue)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time))
		return BPF_CORE_READ(queue, throttled_clock_self_time);
	if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
		return BPF_CORE_READ(queue, throttled_clock_pelt_time);
	if (bpf_core_field_exists(queue->throttled_clock_task_time))
		return BPF_CORE_READ(queue, throttled_clock_task_time);
	return 0;
}

/*
 * Before Linux 6.6 that total is in a clock of the scheduler's, which leaves out interrupts, and
 * as a rule runs slow by the frequency and capacity of its CPU. This reads that clock.
 */
static __always_inline uint64_t throttle_clock_ns(struct cfs_rq *queue, uint64_t now_ns)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time) ||
	    !bpf_core_field_exists(queue->rq))
		return now_ns;

	struct rq *rq = BPF_CORE_READ(queue, rq);

	if (bpf_core_field_exists(rq->clock_pelt))
		return BPF_CORE_READ(rq, clock_pelt) - BPF_CORE_READ(rq, lost_idle_time);
	return BPF_CORE_READ(rq, clock_task);
}

static __always_inline void start_wait(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				       uint32_t cpu)
{
	struct cfs_rq *queue = queue_of(task);

	vcpu->wait_cpu = cpu;
	vcpu->queue = (uint64_t)queue;
	vcpu->queue_throttled_ns = throttled_total_ns(queue);
	vcpu->queue_clock_ns = throttle_clock_ns(queue, vcpu->state.since_ns);
	vcpu->starts_throttled = bpf_core_field_exists(queue->throttle_count) &&
				 BPF_CORE_READ(queue, throttle_count) > 0;
}

/* This function is global, so that the verifier checks it once and not for each turn of a loop. */
__noinline int blame(int32_t victim_tid, uint32_t cpu, uint64_t slot, uint64_t time_ns)
{
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);

	if (!history)
		return 0;

	const struct ks_bpf_task *task = &history->slices[slot % KS_BPF_SLICES].task;
	struct ks_bpf_steal_key key = { victim_tid, task->tid };
	struct ks_bpf_steal *steal = bpf_map_lookup_elem(&steals, &key), first = {};

	if (steal) {
		steal->time_ns += time_ns;
		steal->culprit = *task;
		if (steal->cpu != (int32_t)cpu)
			steal->cpu = -1;
		return 0;
	}
	/* If the map is full, the steal still counts, but has no culprit. */
	first.time_ns = time_ns;
	first.culprit = *task;
	first.cpu = (int32_t)cpu;
	bpf_map_update_elem(&steals, &key, &first, BPF_ANY);
	return 0;
}

__noinline int blame_all(int32_t victim_tid, uint32_t cpu, uint64_t from_ns, uint64_t to_ns)
{
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);

	for (uint32_t back = 1; history && back <= KS_BPF_SLICES; back++) {
		uint64_t slot = history->count - back;
		uint64_t start_ns = history->slices[slot % KS_BPF_SLICES].start_ns;

		if (back > history->count || to_ns <= from_ns)
			break;
		if (start_ns < from_ns)
			start_ns = from_ns;
		if (start_ns >= to_ns)
			continue;
		blame(victim_tid, cpu, slot, to_ns - start_ns);
		to_ns = start_ns;
	}
	return 0;
}

/*
 * The kernel tells for how long a queue was throttled, but not when. If a wait starts throttled,
 * the throttling is put first. Otherwise it is put last, after the tasks that used up the quota.
 */
static __always_inline void end_wait(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				     uint64_t now_ns)
{
	struct cfs_rq *queue = queue_of(task);
	uint64_t from_ns = vcpu->state.since_ns, throttled_ns = 0;

	if (vcpu->state.sched != KS_SCHED_WAITING)
		return;
	if (vcpu->queue == (uint64_t)queue)
		throttled_ns = throttled_total_ns(queue) - vcpu->queue_throttled_ns;
	if (throttled_ns)
		throttled_ns = ks_bpf_wall_time_ns(
			throttled_ns, throttle_clock_ns(queue, now_ns) - vcpu->queue_clock_ns,
			now_ns - from_ns);
	ks_vcpu_close(&vcpu->state, KS_PART_THROTTLED, from_ns + throttled_ns);
	ks_vcpu_close(&vcpu->state, KS_PART_STEAL, now_ns);
	if (vcpu->starts_throttled)
		from_ns += throttled_ns;
	else if (ks_bpf_wait_is_long(from_ns, interval_start_ns))
		from_ns = interval_start_ns;
	blame_all(vcpu->tid, vcpu->wait_cpu, from_ns,
		  vcpu->starts_throttled ? now_ns : now_ns - throttled_ns);
}

static __always_inline void count_latency(struct ks_bpf_vcpu *vcpu, uint64_t latency_ns)
{
	vcpu->latencies[ks_bpf_bucket(latency_ns >> KS_BPF_LATENCY_UNIT_BITS,
				      KS_BPF_LATENCY_BITS)]++;
}

/* ---- The scheduler's events ---- */

static __always_inline void add_slice(struct ks_bpf_cpu *history, struct task_struct___vcpu *task,
				      uint64_t start_ns)
{
	struct ks_bpf_slice *slice = &history->slices[history->count % KS_BPF_SLICES];

	slice->start_ns = start_ns;
	slice->task.pid = BPF_CORE_READ(task, tgid);
	slice->task.tid = BPF_CORE_READ(task, pid);
	BPF_CORE_READ_INTO(&slice->task.comm, task, comm);
	history->count++;
}

static __always_inline void switch_out(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				       bool preempted, uint32_t cpu, uint64_t now_ns)
{
	uint64_t state = bpf_core_field_exists(task->__state) ? BPF_CORE_READ(task, __state)
							      : BPF_CORE_READ(task, state);

	ks_vcpu_switch_out(&vcpu->state, preempted || !state, now_ns);
	vcpu->woken_ns = 0;
	vcpu->ended = state & TASK_DEAD;
	if (vcpu->state.sched == KS_SCHED_WAITING)
		start_wait(vcpu, task, cpu);
}

static __always_inline void switch_in(struct ks_bpf_vcpu *vcpu, struct task_struct___vcpu *task,
				      uint64_t now_ns)
{
	end_wait(vcpu, task, now_ns);
	if (vcpu->woken_ns)
		count_latency(vcpu, now_ns - vcpu->woken_ns);
	vcpu->woken_ns = 0;
	ks_vcpu_switch_in(&vcpu->state, now_ns);
}

SEC("raw_tp/sched_switch")
int BPF_PROG(on_switch, bool preempted, struct task_struct___vcpu *prev,
	     struct task_struct___vcpu *next)
{
	uint32_t cpu = bpf_get_smp_processor_id();
	struct ks_bpf_cpu *history = bpf_map_lookup_elem(&cpus, &cpu);
	uint64_t now_ns = bpf_ktime_get_ns();

	if (!history)
		return 0;
	if (!history->count)
		add_slice(history, prev, interval_start_ns);

	const struct ks_bpf_slice *last = &history->slices[(history->count - 1) % KS_BPF_SLICES];
	int32_t prev_tid = (int32_t)bpf_get_current_pid_tgid();
	struct ks_bpf_vcpu *vcpu = vcpu_of(prev_tid);

	if (!prev_tid && now_ns > last->start_ns)
		history->idle_ns += now_ns - last->start_ns;
	if (vcpu)
		switch_out(vcpu, prev, preempted, cpu, not_before(vcpu, now_ns));
	vcpu = vcpu_of(BPF_CORE_READ(next, pid));
	if (vcpu)
		switch_in(vcpu, next, not_before(vcpu, now_ns));
	add_slice(history, next, now_ns);
	return 0;
}

SEC("raw_tp/sched_wakeup")
int BPF_PROG(on_wakeup, struct task_struct___vcpu *task)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of(BPF_CORE_READ(task, pid));

	if (!vcpu || !ks_vcpu_wake(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns())))
		return 0;
	vcpu->woken_ns = vcpu->state.since_ns;
	start_wait(vcpu, task,
		   bpf_core_field_exists(task->thread_info.cpu)
			   ? BPF_CORE_READ(task, thread_info.cpu)
			   : BPF_CORE_READ(task, cpu));
	return 0;
}

/* The task still has its old queue here. A throttled queue is never chosen as the new one. */
SEC("raw_tp/sched_migrate_task")
int BPF_PROG(on_migrate, struct task_struct___vcpu *task, uint32_t cpu)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of(BPF_CORE_READ(task, pid));

	if (!vcpu || vcpu->state.sched != KS_SCHED_WAITING)
		return 0;
	end_wait(vcpu, task, not_before(vcpu, bpf_ktime_get_ns()));
	vcpu->wait_cpu = cpu;
	vcpu->queue = 0;
	vcpu->starts_throttled = false;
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

	if (where->is_there)
		bpf_probe_read_kernel(&value, sizeof(value), record + where->offset);
	return value;
}

/* These two return 1, because 0 would drop the event from everyone's perf recordings. */
SEC("tracepoint")
int on_entry(void *record)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (!vcpu)
		return 1;
	if (vcpu->vcpu < 0 && setup.vcpu_id.is_there)
		vcpu->vcpu = (int32_t)read_number(record, &setup.vcpu_id);
	ks_vcpu_enter_guest(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns()));
	return 1;
}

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
	ks_vcpu_exit_guest(&vcpu->state, halts, not_before(vcpu, bpf_ktime_get_ns()));
	vcpu->counts.exits++;
	vcpu->exit_has_device = false;
	return 1;
}

static __always_inline void exit_to_vmm(void)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (vcpu)
		ks_vcpu_exit_to_vmm(&vcpu->state, not_before(vcpu, bpf_ktime_get_ns()));
}

static __always_inline void end_halt(uint64_t halt_ns, bool slept)
{
	struct ks_bpf_vcpu *vcpu = running_vcpu();

	if (vcpu)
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

	if (vcpu)
		ks_vcpu_get_page(&vcpu->state, token);
	return 0;
}

static __always_inline int vote(uint64_t device)
{
	struct ks_bpf_vcpu *vcpu = vcpu_of((int32_t)bpf_get_current_pid_tgid());

	if (vcpu && !vcpu->exit_has_device) {
		vcpu->exit_has_device = true;
		vcpu->state.in_fault = false;
		ks_device_vote_add(&vcpu->counts.busiest, device, 1);
	}
	return 0;
}

SEC("raw_tp/kvm_mmio")
int BPF_PROG(on_mmio, int type, int len, uint64_t gpa)
{
	return vote(KS_DEVICE_PAGE(gpa));
}

/* On Intel, a write that only signals an eventfd, as a virtio doorbell does, fires no kvm_mmio. */
SEC("raw_tp/kvm_fast_mmio")
int BPF_PROG(on_fast_mmio, uint64_t gpa)
{
	return vote(KS_DEVICE_PAGE(gpa));
}

SEC("raw_tp/kvm_pio")
int BPF_PROG(on_port, uint32_t write, uint32_t port)
{
	return vote(KS_DEVICE_PORT | port);
}
