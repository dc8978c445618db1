/*
 * exits.bpf.c - pairs KVM's events as kvm/exits/pairing.c does, and sums the intervals in the
 * kernel.
 *
 * Only a thread's own events touch its state and its rows, so nothing here locks.
 *
 * The setup is constant by the time of loading, so the verifier cuts each program down to what its
 * event needs.
 */
#include "capture/bpf/exit_threads.h"
#include "capture/bpf/exits_rows.h"
#include "capture/bpf/load.h"
#include "capture/bpf/word_at.h"

#define SLOT_TRIES 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct hlist_head {
	struct hlist_node *first;
};

struct task_struct___exits {
	struct hlist_head preempt_notifiers;
};

struct preempt_notifier {
	void *ops;
};

struct kvm_vcpu_stat {
	uint64_t guest_mode; /* only on x86, and not in old kernels */
};

struct kvm_vcpu___exits {
	struct preempt_notifier preempt_notifier;
	int vcpu_id;
	struct kvm_vcpu_stat stat;
};

/* Both back ends begin their own struct with the kvm_vcpu. */
union vmx_exit_reason {
	uint32_t full;
};

struct vcpu_vt {
	union vmx_exit_reason exit_reason;
};

struct vcpu_vmx {
	struct vcpu_vt vt; /* from Linux 6.16 on, shared with TDX */
	union vmx_exit_reason exit_reason;
};

struct vmcb_control_area {
	uint32_t exit_code;
};

struct vmcb {
	struct vmcb_control_area control;
};

struct vcpu_svm {
	struct vmcb *vmcb;
};
#pragma clang attribute pop

bool started; /* all programs are attached */

/*
 * A thread's slot is found from its tid, as a rule at the first try, which is far cheaper than a
 * hash map's lookup. The loader sizes these two.
 */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, uint32_t);
	__type(value, union ks_bpf_exit_slot);
} slots SEC(".maps");

/* The slots that are taken. Adding a key is the one atomic claim that BPF has before Linux 5.12. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, uint32_t);
	__type(value, uint32_t);
} claims SEC(".maps");

/* ---- Threads ---- */

static __always_inline bool is_chosen(int32_t pid)
{
	for (uint32_t i = 0; i < KS_BPF_MAX_PIDS && i < setup.pid_count; i++)
		if (setup.pids[i] == pid)
			return true;
	return !setup.pid_count;
}

/* A thread that has a vCPU loaded has that vCPU's preemption notifier, and nothing else has any. */
static __always_inline struct kvm_vcpu___exits *loaded_vcpu(void)
{
	struct task_struct___exits *self = (void *)bpf_get_current_task();
	void *notifier = BPF_CORE_READ(self, preempt_notifiers.first);
	struct kvm_vcpu___exits *vcpu = NULL;

	if (!notifier || !bpf_core_field_exists(vcpu->vcpu_id))
		return NULL;
	return notifier - bpf_core_field_offset(struct kvm_vcpu___exits, preempt_notifier);
}

static __always_inline int32_t loaded_vcpu_id(void)
{
	struct kvm_vcpu___exits *vcpu = loaded_vcpu();

	return vcpu && bpf_core_field_exists(vcpu->vcpu_id) ? BPF_CORE_READ(vcpu, vcpu_id) : -1;
}

static __always_inline bool runs_nested_guest(void)
{
	struct kvm_vcpu___exits *vcpu = loaded_vcpu();

	return vcpu && bpf_core_field_exists(vcpu->stat.guest_mode) &&
	       BPF_CORE_READ(vcpu, stat.guest_mode);
}

/* Double hashing: a VM's tids are consecutive, so linear probing would make long clusters. */
static __always_inline uint32_t slot_to_try(uint32_t tid, uint32_t turn)
{
	return (tid + turn * (tid * 0x9e3779b1 >> 15 | 1)) & setup.slot_mask;
}

static __always_inline struct ks_bpf_exit_thread *thread_in(uint32_t slot)
{
	return bpf_map_lookup_elem(&slots, &slot);
}

/* These three are global, so that the verifier checks each once. Returns -1 if @tid has no slot. */
__noinline int find_slot(int32_t tid)
{
	for (uint32_t turn = 0; turn < SLOT_TRIES; turn++) {
		uint32_t slot = slot_to_try(tid, turn);
		const struct ks_bpf_exit_thread *thread = thread_in(slot);

		if (thread && thread->at.tid == tid)
			return (int)slot;
	}
	return -1;
}

__noinline int add_thread(int32_t pid, int32_t tid)
{
	for (uint32_t turn = 0; turn < SLOT_TRIES; turn++) {
		uint32_t slot = slot_to_try(tid, turn);
		struct ks_bpf_exit_thread *thread = thread_in(slot);

		if (!thread || thread->at.tid ||
		    bpf_map_update_elem(&claims, &slot, &slot, BPF_NOEXIST))
			continue;
		__builtin_memset(thread, 0, sizeof(*thread));
		thread->owner.first_ns = bpf_ktime_get_ns();
		thread->owner.pid = pid;
		thread->owner.vcpu = loaded_vcpu_id();
		thread->at.generation = (uint32_t)thread->owner.first_ns;
		thread->at.tid = tid;
		return 0;
	}
	__sync_fetch_and_add(&map_full_events, 1);
	return 0;
}

__noinline int drop_thread(int32_t tid)
{
	int slot = find_slot(tid);
	struct ks_bpf_exit_thread *thread = slot < 0 ? NULL : thread_in(slot);

	if (!thread)
		return 0;
	thread->start_ns = 0;
	thread->at.tid = 0;
	bpf_map_delete_elem(&claims, &slot);
	return 0;
}

/* Returns the current thread's state. A thread is followed from its first guest entry on. */
static __always_inline struct ks_bpf_exit_thread *current_thread(bool is_entry)
{
	uint64_t pid_tid = bpf_get_current_pid_tgid();
	int32_t pid = (int32_t)(pid_tid >> 32), tid = (int32_t)pid_tid;
	struct ks_bpf_exit_thread *thread = thread_in(slot_to_try(tid, 0));

	if (__builtin_expect(thread && thread->at.tid == tid && thread->owner.pid == pid, 1))
		return thread;
	if (!started || !is_chosen(pid))
		return NULL;

	int slot = find_slot(tid);

	thread = slot < 0 ? NULL : thread_in(slot);
	if (thread && thread->owner.pid == pid)
		return thread;
	/* The kernel skipped our program when the last thread of this tid ended. */
	if (thread)
		drop_thread(tid);
	if (is_entry)
		add_thread(pid, tid);
	return NULL;
}

SEC("raw_tp/sched_process_exit")
int on_thread_end(void *context)
{
	drop_thread((int32_t)bpf_get_current_pid_tgid());
	return 0;
}

SEC("raw_tp/kvm_userspace_exit")
int on_exit_to_vmm(void *context)
{
	struct ks_bpf_exit_thread *thread = current_thread(false);

	if (thread)
		thread->to_vmm = true;
	return 0;
}

/* ---- Events ---- */

static __always_inline uint64_t read_value(void *context,
					   const volatile struct ks_bpf_source *where)
{
	uint64_t value = 0, size = where->size;

	switch (where->argument) {
	case 1:
		return LOAD(u64, context, 0);
	case 2:
		return LOAD(u64, context, 8);
	case 3:
		return LOAD(u64, context, 16);
	case 4:
		return LOAD(u64, context, 24);
	}
	if (size && size <= sizeof(value))
		bpf_probe_read_kernel(&value, size, context + where->offset);
	return value;
}

static __always_inline unsigned int steps_of(const volatile struct ks_bpf_hook *hook,
					     const uint64_t *fields, uint64_t *key)
{
#define TAKE(name)                                                                                 \
	case KS_SHARED_##name:                                                                     \
		return ks_decode_##name(fields, key);

	switch (hook->shared) {
		KS_SHARED_DECODERS(TAKE)
	}
	return hook->steps;
}

static __always_inline void take_task(struct ks_bpf_exit_key *key)
{
	const struct exit_thread *known = this_exit_thread();

	key->has_task = key->guest_pid = key->comm[0] = key->comm[1] = 0;
	if (!known || known->task.pid < 0)
		return;
	key->has_task = 1;
	key->guest_pid = setup.by_pid ? known->task.pid : 0;
	key->comm[0] = known->task.comm[0];
	key->comm[1] = known->task.comm[1];
}

static __always_inline void take_steps(struct ks_bpf_exit_thread *thread,
				       const volatile struct ks_bpf_hook *hook,
				       const uint64_t *fields)
{
	uint64_t key = 0;
	unsigned int steps = steps_of(hook, fields, &key);

	if (hook->space) {
		thread->at.space = hook->space;
		thread->at.access = key;
		return;
	}
	if (steps & KS_INTERVAL_BEGIN) {
		thread->start_ns = steps & KS_INTERVAL_END ? 0 : bpf_ktime_get_ns();
		thread->has_key = false;
	}
	if (steps & KS_INTERVAL_KEY) {
		thread->at.key = setup.range_bits ? ks_range_key(key, setup.range_bits) : key;
		thread->has_key = true;
	}
	if (!(steps & KS_INTERVAL_END))
		return;
	if (setup.by_task)
		take_task(&thread->at);
	if (thread->has_key && thread->start_ns)
		count(thread, bpf_ktime_get_ns(), false);
	thread->start_ns = 0;
}

static __always_inline int handle_event(void *context, const volatile struct ks_bpf_hook *hook)
{
	struct ks_bpf_exit_thread *thread = current_thread(hook->is_entry);
	uint64_t fields[2] = { 0 };

	if (!thread)
		return 1;
	if (hook->shared) {
		fields[0] = read_value(context, &hook->fields[0]);
		fields[1] = read_value(context, &hook->fields[1]);
	}
	if (hook->vcpu.size && thread->owner.vcpu < 0)
		thread->owner.vcpu = (int32_t)read_value(context, &hook->vcpu);
	/* A nested guest's address means nothing in the outer guest. */
	if (hook->ip.size || hook->ip.argument)
		thread->at.ip = runs_nested_guest() ? 0 : read_value(context, &hook->ip);
	take_steps(thread, hook, fields);
	if (hook->is_entry) {
		thread->to_vmm = false;
		thread->at.space = thread->at.access = 0;
	}
	/* Returning 0 would drop the event from everyone's perf recordings. */
	return 1;
}

/* The loader gives each of these programs its event and its type. */
#define HOOK(number)                                                                               \
	SEC("raw_tp")                                                                              \
	int on_event_##number(void *context)                                                       \
	{                                                                                          \
		return handle_event(context, &setup.hooks[number]);                                \
	}

HOOK(0)
HOOK(1)
HOOK(2)
HOOK(3)
HOOK(4)
HOOK(5)
HOOK(6)
HOOK(7)

static __always_inline uint32_t vmx_reason(struct vcpu_vmx *vmx)
{
	return bpf_core_field_exists(vmx->vt) ? BPF_CORE_READ(vmx, vt.exit_reason.full)
					      : BPF_CORE_READ(vmx, exit_reason.full);
}

/* The field has grown to 64 bits, of which the event has always had the low ones. */
static __always_inline uint32_t svm_reason(struct vcpu_svm *svm)
{
	struct vmcb *vmcb = BPF_CORE_READ(svm, vmcb);
	uint32_t code;

	bpf_core_read(&code, sizeof(code), &vmcb->control.exit_code);
	return code;
}

/*
 * Takes the reason from where the event would, and spares the kernel the rest of the record. With
 * a layout that is unknown here it does not load, and a hook on the record takes its place.
 */
SEC("raw_tp")
int on_x86_exit(uint64_t *arguments)
{
	struct ks_bpf_exit_thread *thread = current_thread(false);
	uint64_t first = arguments[0], fields[2] = { 0, arguments[1] };

	if (!thread)
		return 0;
	if (fields[1] > KS_ISA_SVM) {
		/* Before Linux 5.16 the arguments are the reason, the vCPU and the ISA. */
		fields[0] = first;
		bpf_probe_read_kernel(&fields[1], sizeof(fields[1]), &arguments[2]);
	} else if (setup.has_vmx) {
		fields[0] = vmx_reason((void *)first);
	} else {
		fields[0] = svm_reason((void *)first);
	}
	take_steps(thread, &setup.x86_exit, fields);
	return 0;
}

/* ---- The plain table ---- */

/*
 * The verifier drops the branches that a setup rules out, but not the loads that decide them. So
 * rows that are split by nothing else, which is what is left running, get programs of their own.
 */
SEC("raw_tp")
int on_plain_entry(void *context)
{
	uint64_t now_ns = bpf_ktime_get_ns();
	struct ks_bpf_exit_thread *thread = current_thread(true);

	if (!thread)
		return 0;
	if (thread->has_key && thread->start_ns)
		count(thread, now_ns, true);
	thread->start_ns = 0;
	thread->to_vmm = false;
	return 0;
}

/* As on_x86_exit() for the table of exits, but with no call that probes memory. */
SEC("raw_tp")
int on_plain_x86_exit(uint64_t *arguments)
{
	struct ks_bpf_exit_thread *thread = current_thread(false);
	void *vcpu = (void *)arguments[0], *reason;
	uint64_t fields[2], key;

	if (!thread)
		return 0;
	if (setup.has_vmx) {
		struct vcpu_vmx *vmx = vcpu;

		reason = bpf_core_field_exists(vmx->vt) ? &vmx->vt.exit_reason : &vmx->exit_reason;
		fields[0] = LOAD(u32, WORD_AT(reason), 0);
		fields[1] = KS_ISA_VMX;
		ks_decode_x86_exit(fields, &key);
	} else {
		struct vmcb *vmcb = (void *)LOAD(u64, WORD_AT(&((struct vcpu_svm *)vcpu)->vmcb), 0);

		fields[0] = LOAD(u32, WORD_AT(&vmcb->control.exit_code), 0);
		fields[1] = KS_ISA_SVM;
		ks_decode_x86_exit(fields, &key);
	}
	thread->at.key = key;
	thread->has_key = true;
	thread->start_ns = bpf_ktime_get_ns();
	return 0;
}
