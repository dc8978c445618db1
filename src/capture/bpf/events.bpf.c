/*
 * events.bpf.c - writes a few words for each event into a ring, from which the recorder makes
 * samples.
 *
 * KVM's events are copied from the record that the kernel fills in for perf_event. So their fields
 * are right for any kernel, even those that only a VMCS holds. Where the fields are just the
 * arguments, those are copied from the raw tracepoint, which costs half as much. The setup is
 * constant by the time of loading, so the verifier cuts each program down to the size of its
 * record.
 */
#include "capture/bpf/events_sched.h"
#include "capture/bpf/load.h"
#include "capture/bpf/word_at.h"

#define REGISTER_RIP 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kvm_vcpu_arch {
	uint64_t regs[REGISTER_RIP + 1];
	uint32_t regs_avail; /* a bit for each register that KVM has read since the exit */
};

struct kvm_vcpu {
	int vcpu_id;
	struct kvm_vcpu_arch arch;
};
#pragma clang attribute pop

struct ks_bpf_pids chosen;

/* The kernel attaches no program that reads past the last field. */
#define COPY(at)                                                                                   \
	do {                                                                                       \
		uint64_t *word = &body[((at)-KS_BPF_COMMON_BYTES) / 8];                            \
		if (__builtin_expect(end < (at) + 8, 0)) {                                         \
			if (end == (at) + 4)                                                       \
				*word = LOAD(u32, record, at);                                     \
			else if (end == (at) + 2)                                                  \
				*word = LOAD(u16, record, at);                                     \
			else if (end == (at) + 1)                                                  \
				*word = LOAD(u8, record, at);                                      \
			return;                                                                    \
		}                                                                                  \
		*word = LOAD(u64, record, at);                                                     \
	} while (0)

static __always_inline void copy_fields(uint64_t *body, const void *record, uint64_t end)
{
	_Static_assert(KS_BPF_MAX_RECORD_BYTES == 112, "each word is listed here");

	COPY(8);
	COPY(16);
	COPY(24);
	COPY(32);
	COPY(40);
	COPY(48);
	COPY(56);
	COPY(64);
	COPY(72);
	COPY(80);
	COPY(88);
	COPY(96);
	COPY(104);
}

/* Returns NULL if the event is not wanted, or is lost. */
static __always_inline struct ks_bpf_event *begin_event(uint64_t pid_tid, uint64_t body_bytes)
{
	if (!started)
		return NULL;
	if (setup.has_scheduler && !ks_bpf_pids_have(&vmms, pid_tid >> 32))
		follow_vmm();
	if (setup.chooses_processes && !ks_bpf_pids_have(&chosen, pid_tid >> 32))
		return NULL;

	struct ks_bpf_event_ring *ring = this_ring();

	return ring ? reserve(ring, body_bytes) : NULL;
}

/* An exit is dated last and an entry first, so that little of this counts as the exit's time. */
static __always_inline void copy_record(const void *record, const uint64_t kind)
{
	const volatile struct ks_bpf_copier *copier = &setup.copiers[kind];
	const bool is_exit = copier->is_exit;
	uint64_t now_ns = is_exit ? 0 : bpf_ktime_get_ns();
	uint64_t pid_tid = bpf_get_current_pid_tgid();
	struct ks_bpf_event *event = begin_event(pid_tid, copier->body_bytes);

	if (!event)
		return;

	uint64_t *body = (uint64_t *)(event + 1);

	if (copier->is_raw)
		*body++ = LOAD(u64, record, 0);
	copy_fields(body, record, copier->end);
	commit(event, kind, pid_tid, is_exit ? bpf_ktime_get_ns() : now_ns);
}

/* The loader gives each its event and its type. Returning 0 would drop that from everyone's perf
 * recordings. */
#define COPIER(number)                                                                             \
	SEC("tracepoint")                                                                          \
	int copy_##number(void *record)                                                            \
	{                                                                                          \
		copy_record(record, number);                                                       \
		return 1;                                                                          \
	}

COPIER(0)
COPIER(1)
COPIER(2)
COPIER(3)
COPIER(4)
COPIER(5)
COPIER(6)
COPIER(7)
COPIER(8)
COPIER(9)
COPIER(10)
COPIER(11)
COPIER(12)
COPIER(13)
COPIER(14)
COPIER(15)

/*
 * Takes the fields of kvm_entry from the vCPU. The record of the exit before has made KVM fetch RIP
 * from the VMCS, so RIP can be unknown only at a vCPU's first entry in a recording.
 */
SEC("raw_tp")
int on_entry(void *arguments)
{
	uint64_t now_ns = bpf_ktime_get_ns(), pid_tid = bpf_get_current_pid_tgid();
	struct kvm_vcpu *vcpu = (void *)LOAD(u64, arguments, 0);
	struct ks_bpf_event *event = begin_event(pid_tid, setup.entry.body_bytes);

	if (!event)
		return 0;

	uint64_t *body = (uint64_t *)(event + 1);
	uint64_t has_rip = LOAD(u32, WORD_AT(&vcpu->arch.regs_avail), 0) >> REGISTER_RIP & 1;

	body[0] = LOAD(u32, WORD_AT(&vcpu->vcpu_id), 0);
	body[1] = LOAD(u64, WORD_AT(&vcpu->arch.regs[REGISTER_RIP]), 0) & -has_rip;
	if (setup.entry.body_bytes > 2 * sizeof(*body))
		body[2] = LOAD(u64, arguments, 8);
	commit(event, setup.entry.kind, pid_tid, now_ns);
	return 0;
}

/* This fires in the parent, before the child first runs. Its pid may have been a chosen one. */
SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_fork, struct task_struct___events *child)
{
	uint32_t pid = (uint32_t)child->tgid;

	if (child->pid != child->tgid)
		return 0;
	if (ks_bpf_pids_have(&chosen, bpf_get_current_pid_tgid() >> 32))
		ks_bpf_pids_add(&chosen, pid);
	else
		ks_bpf_pids_remove(&chosen, pid);
	return 0;
}
