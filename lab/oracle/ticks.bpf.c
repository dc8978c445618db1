/*
 * ticks.bpf.c - captures a guest's user stack at the guest's own tick, whose handler exits to rearm
 * the timer. The registers that the interrupt has saved are exact, and the stack is still.
 */
#include "capture/bpf/guest.bpf.c" /* NOLINT(bugprone-suspicious-include) */

#define MSR_TSC_DEADLINE 0x6e0
#define MSR_X2APIC_INITIAL_COUNT 0x838
/* In struct pt_regs, orig_ax comes just before the ip. It is -1 after an interrupt. */
#define ORIG_AX_BELOW_IP 8

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 16 << 20);
} ticks SEC(".maps");

SEC("raw_tp/kvm_msr")
int capture_tick(__u64 *arguments)
{
	__u32 is_write = arguments[0], msr = arguments[1];

	if (!is_write || (msr != MSR_TSC_DEADLINE && msr != MSR_X2APIC_INITIAL_COUNT))
		return 0;

	struct kvm_vcpu *vcpu = loaded_vcpu();
	struct ks_bpf_vcpu_key key = { (__u64)BPF_CORE_READ(vcpu, kvm),
				       BPF_CORE_READ(vcpu, vcpu_id) };
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &key.kvm);
	const struct ks_bpf_guest_cpu *variables = bpf_map_lookup_elem(&vcpus, &key);
	struct work *work = this_work();

	if (!vm || !variables || !work)
		return 0;

	const struct ks_bpf_guest *guest = &work->guest;
	struct ks_bpf_capture *capture = &work->capture;

	bpf_probe_read_kernel(&work->guest, sizeof(work->guest), &vm->guest);
	work->vcpu = *variables;
	work->last_root = NO_ADDRESS;
	work->has_missed = capture->piece_bytes = 0;
	capture->time_ns = bpf_ktime_get_ns();
	capture->kvm = key.kvm;

	__u64 root = guest->root_gpa;

	/* Only an interrupt of user space is handled on the task's own stack. */
	if (!take_task(work) || !capture->mm ||
	    (__u8)word_at(root, variables->irq_flag_gva) != variables->irq_idle_flag ||
	    word_at(root, capture->stack + guest->user_ip - ORIG_AX_BELOW_IP) != ~0ULL)
		return 0;
	capture->regs[X86_IP] = word_at(root, capture->stack + guest->user_ip);
	capture->regs[X86_BP] = word_at(root, capture->stack + guest->user_fp);
	capture->sp = word_at(root, capture->stack + guest->user_sp);
	take_user_stack(gpa_of(root, word_at(root, capture->mm + guest->mm_root)),
			capture->regs[X86_IP], capture->sp, capture->regs[X86_BP],
			word_at(root, capture->stack + guest->user_goroutine));

	__u64 size = capture->piece_bytes;

	if (size <= sizeof(work->pieces))
		bpf_ringbuf_output(&ticks, capture, sizeof(*capture) + size, BPF_RB_NO_WAKEUP);
	return 0;
}
