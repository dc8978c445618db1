/*
 * guest.bpf.c - asks KVM where a VM's memory is, notes a guest's task at its exits, and captures
 * its task and stack at a sample.
 *
 * The last program runs on the sampling event itself. The current thread is then the vCPU's, so
 * guest RAM is its user memory, and the helper that reads it faults nothing in. It only copies:
 * unwinding is left to user space. Functions that are not static are verified once, not per call.
 * Linux 6 allows at most eight of them on the call stack.
 */
#include "capture/bpf/kernel.h"

#include <linux/perf_event.h>

#include "capture/bpf/guest.h"
#include "capture/bpf/guest_kernel.h"
#include "guest/kernel/struct_page.h"

#define KS_WALK_STEP __noinline
#include "program/python/walk.h"

#define NO_ADDRESS (~0ULL)
#define PIECE_BYTES 4096
/* With one more piece, a capture still fits in a record of perf_event. */
#define ALL_PIECES_BYTES 57344
/* The top of an interrupt stack points to where the task's stack was left. */
#define LINK_WORDS 32

#define X86_SP 4
#define X86_BP 5
#define X86_IP 16
#define X86_GOROUTINE 14
#define ARM64_GOROUTINE 28
#define ARM64_FP 29

const volatile __u32 wants_stacks, host_page_shift;

__s32 asked_pid;
struct ks_bpf_kvm_state state;

/* The loader sizes these maps. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, __u64);
	__type(value, struct ks_bpf_vm);
} guests SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct ks_bpf_vcpu_key);
	__type(value, struct ks_bpf_guest_cpu);
} vcpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} rings SEC(".maps");

struct work {
	struct ks_bpf_guest guest;
	struct ks_bpf_guest_cpu vcpu;
	__u64 last_root, last_page, last_gpa; /* the latest translation */
	__u64 has_missed;		      /* a word could not be read, and was taken for 0 */
	__u64 may_switch_stacks; /* the sampled thread runs Go, and its frame records are being
				    copied */
	__u64 words[LINK_WORDS];
	struct ks_bpf_capture capture;
	char pieces[ALL_PIECES_BYTES + sizeof(struct ks_bpf_piece) + PIECE_BYTES];
	/* The verifier cannot see that a chain fits in @pieces, so this must come after them. */
	struct ks_python_walk python;
	__u64 python_root;
};

/* It has an entry for each CPU. The kernel has no per-CPU values of this size. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct work);
} works SEC(".maps");

static __always_inline struct work *this_work(void)
{
	__u32 key = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(&works, &key);
}

static __always_inline __u64 kernel_word(const void *base, __u64 index)
{
	__u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (const __u64 *)base + index);
	return word;
}

static __always_inline struct kvm_cpu_context *arm64_context(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_arch___arm64 *arch = (void *)&vcpu->arch;

	return bpf_core_field_exists(arch->ctxt) ? &arch->ctxt : NULL;
}

static __always_inline int on_x86(void)
{
	return bpf_core_field_exists(((struct kvm_vcpu_arch *)0)->cr3);
}

/* KVM hangs this notifier on a thread for as long as that has a vCPU loaded. */
static __always_inline struct kvm_vcpu *loaded_vcpu(void)
{
	struct task_struct *self = (void *)bpf_get_current_task();
	void *notifier = BPF_CORE_READ(self, preempt_notifiers.first);

	return notifier ? notifier - bpf_core_field_offset(struct kvm_vcpu, preempt_notifier)
			: NULL;
}

/* Each of these parts uses what stands before it. */
#include "capture/bpf/guest_vm.h"

#include "capture/bpf/guest_addresses.h"

#include "capture/bpf/guest_exit_task.h"

#include "capture/bpf/guest_memory.h"

#include "capture/bpf/guest_kernel_stack.h"

#include "capture/bpf/guest_user_stack.h"

static __always_inline __u32 x86_available(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu_arch___word *word = (void *)&vcpu->arch;
	struct kvm_vcpu_arch___bitmap *bitmap = (void *)&vcpu->arch;

	if (bpf_core_field_exists(word->regs_avail))
		return kernel_word(&word->regs_avail, 0);
	return kernel_word(&bitmap->regs_avail, 0);
}

/*
 * Returns the guest's ip, or NO_ADDRESS where KVM has yet to fetch it. That is so on Intel before
 * Linux 6.3, which prepares a sample only after this program has run.
 */
static __always_inline __u64 take_registers(struct ks_bpf_capture *capture, struct kvm_vcpu *vcpu)
{
	if (!on_x86()) {
		struct kvm_cpu_context *context = arm64_context(vcpu);

		/* This sp is the user's. The kernel's stays in the CPU, and is not needed. */
		bpf_probe_read_kernel(capture->regs, sizeof(capture->regs), &context->regs.regs);
		capture->sp = BPF_CORE_READ(context, regs.sp);
		capture->has_sp = 1;
		return BPF_CORE_READ(context, regs.pc);
	}

	__u32 available = x86_available(vcpu);

	bpf_probe_read_kernel(capture->regs, X86_IP * sizeof(__u64), &vcpu->arch.regs);
	capture->has_sp = available >> X86_SP & 1;
	capture->sp = capture->has_sp ? capture->regs[X86_SP] : 0;
	if (!(available >> X86_IP & 1))
		return NO_ADDRESS;
	if (bpf_core_field_exists(vcpu->arch.rip))
		return BPF_CORE_READ(vcpu, arch.rip);
	return kernel_word(&vcpu->arch.regs, X86_IP);
}

/* Notes the page of a user address, and the file that it is of. The process may end very soon. */
__noinline int take_page(__u64 user_root, __u64 gva, __u64 is_saved)
{
	struct work *work = this_work();
	__u64 gpa = gpa_of(user_root, gva);

	if (!work || gpa == NO_ADDRESS)
		return 0;

	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_page found = { .gpa = gpa };
	__u64 root = guest->root_gpa;

	if (guest->vmemmap) {
		__u64 page = guest->vmemmap + (gpa >> guest->page_shift) * guest->page_bytes;
		__u64 head = ks_head_page(page, word_at(root, page + guest->page_head));
		__u64 cache = word_at(root, head + guest->page_cache);

		if ((__s64)cache < 0 && !(cache & 3)) {
			found.inode = word_at(root, cache + guest->cache_inode);
			found.modified_ns = word_at(root, found.inode + guest->inode_modified_ns);
		}
	}
	if (is_saved)
		work->capture.saved_ip_page = found;
	else
		work->capture.ip_page = found;
	return 0;
}

#include "capture/bpf/guest_python.h"

static __always_inline void take_stacks(struct work *work, __u64 ip, __u64 user_root)
{
	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_capture *capture = &work->capture;
	__u64 root = guest->root_gpa, fp = capture->regs[on_x86() ? X86_BP : ARM64_FP];

	if ((__s64)ip < 0) {
		if (capture->has_sp)
			take_known_stack(on_x86() ? capture->sp : fp);
		else if (on_x86())
			take_blind_stack();

		__u64 saved_ip = word_at(root, capture->stack + guest->user_ip);
		__u64 saved_fp = word_at(root, capture->stack + guest->user_fp);

		if (user_root && (__s64)saved_ip > 0) {
			take_page(user_root, saved_ip, 1);
			take_user_stack(user_root, saved_ip,
					word_at(root, capture->stack + guest->user_sp), saved_fp,
					word_at(root, capture->stack + guest->user_goroutine));
		}
	}
	if (!user_root || ((__s64)ip < 0 && ip != NO_ADDRESS))
		return;
	if (!capture->has_sp)
		take_user_window(user_root, ip);
	else
		take_user_stack(user_root, ip, capture->sp, fp,
				capture->regs[on_x86() ? X86_GOROUTINE : ARM64_GOROUTINE]);
}

/* Notes what will tell which code ran, even once the guest has put other code at its address. */
static __always_inline void take_code_and_stacks(struct work *work, struct kvm_vcpu *vcpu)
{
	struct ks_bpf_capture *capture = &work->capture;
	__u64 ip = take_registers(capture, vcpu), root = work->guest.root_gpa, user_root = 0;

	/* These are the task's own page tables, since KVM's copy of CR3 may be stale. */
	if (capture->mm && work->guest.mm_root != KS_BPF_NO_MEMBER)
		user_root = gpa_of(root, word_at(root, capture->mm + work->guest.mm_root));
	if (user_root && (__s64)ip >= 0)
		take_page(user_root, ip, 0);
	if ((__s64)ip < 0 && work->guest.uevent_seqnum_gpa)
		capture->uevent_seqnum = word_at_gpa(work->guest.uevent_seqnum_gpa);
	if (wants_stacks)
		take_stacks(work, ip, user_root);
	if (wants_stacks && user_root)
		take_python_chain(user_root);
}

static __always_inline __u64 member_at(__u64 root, __u64 gva, __u32 offset)
{
	return offset == KS_BPF_NO_MEMBER ? 0 : word_at(root, gva + offset);
}

static __always_inline int take_task(struct work *work)
{
	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_capture *capture = &work->capture;
	__u64 root = guest->root_gpa, task = word_at(root, work->vcpu.task_gva);
	__u64 *comm = (void *)capture->comm;

	capture->task = task;
	capture->stack = member_at(root, task, guest->task_stack);
	capture->mm = member_at(root, task, guest->task_mm);
	capture->pid = word_at(root, task + guest->task_pid);
	capture->tid = word_at(root, task + guest->task_tid);
	capture->exec_id = (__u32)member_at(
		root, member_at(root, task, guest->task_extension) ?: task, guest->task_exec_id);
	comm[0] = word_at(root, task + guest->task_comm);
	comm[1] = word_at(root, task + guest->task_comm + 8);
	/* A page that is swapped out reads as zeroes, which would look like the idle task. */
	return !work->has_missed && (__s64)task < 0 &&
	       ((__s64)capture->stack < 0 || guest->task_stack == KS_BPF_NO_MEMBER);
}

static __always_inline struct kvm_vcpu *sampled_vcpu(void)
{
	struct kvm_vcpu *vcpu = loaded_vcpu();

	if (vcpu && bpf_core_field_exists(vcpu->arch.handling_intr_from_guest) &&
	    !BPF_CORE_READ(vcpu, arch.handling_intr_from_guest))
		return NULL;
	return vcpu;
}

static __always_inline __u64 time_of_sample(void *context)
{
	struct perf_sample_data *data =
		BPF_CORE_READ((struct bpf_perf_event_data_kern *)context, data);

	if (!bpf_core_field_exists(data->sample_flags) ||
	    !(BPF_CORE_READ(data, sample_flags) & PERF_SAMPLE_TIME))
		return 0;
	return BPF_CORE_READ(data, time);
}

/* Returns 1 whatever happens, which lets the kernel write the sample. */
SEC("perf_event")
int capture_guest(void *context)
{
	struct kvm_vcpu *vcpu = sampled_vcpu();

	if (!vcpu)
		return 1;

	struct ks_bpf_vcpu_key key = { (__u64)BPF_CORE_READ(vcpu, kvm),
				       BPF_CORE_READ(vcpu, vcpu_id) };
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &key.kvm);
	const struct ks_bpf_guest_cpu *variables = bpf_map_lookup_elem(&vcpus, &key);
	struct work *work = this_work();

	if (!vm || !variables || !work)
		return 1;
	bpf_probe_read_kernel(&work->guest, sizeof(work->guest), &vm->guest);
	work->vcpu = *variables;
	work->last_root = NO_ADDRESS;
	work->has_missed = 0;
	work->capture.ip_page = work->capture.saved_ip_page = (struct ks_bpf_page){ 0 };
	work->capture.irq_top = work->capture.cgroup = work->capture.window_top = 0;
	work->capture.uevent_seqnum = work->capture.next_stack = work->capture.entry_top = 0;
	work->capture.time_ns = time_of_sample(context);
	work->capture.kvm = key.kvm;
	work->capture.has_sp = work->capture.piece_bytes = 0;
	if (!take_task(work))
		return 1;
	/* While a guest runs a guest of its own, the registers are that one's. */
	work->capture.is_nested = bpf_core_field_exists(vcpu->stat.guest_mode) &&
				  BPF_CORE_READ(vcpu, stat.guest_mode);
	if (work->guest.task_cgroups)
		work->capture.cgroup =
			word_at(work->guest.root_gpa,
				word_at(work->guest.root_gpa,
					work->capture.task + work->guest.task_cgroups) +
					work->guest.set_cgroup);
	if (!work->capture.is_nested)
		take_code_and_stacks(work, vcpu);

	__u64 size = work->capture.piece_bytes;

	if (size <= sizeof(work->pieces))
		bpf_perf_event_output(context, &rings, BPF_F_CURRENT_CPU, &work->capture,
				      sizeof(work->capture) + size);
	return 1;
}
