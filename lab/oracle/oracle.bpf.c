/*
 * oracle.bpf.c - notes the guest's stack pointer at each exit, on a host that Bochs emulates.
 *
 * Bochs keeps the whole VMCS in memory, which a real CPU need not. KVM is not asked for the
 * pointer, and so has it no more often than without this program.
 */
#include "capture/bpf/kernel.h"

#include "oracle.h"

/* This is where Bochs 3.0 has it. With another place, no stack comes out true. */
#define BOCHS_GUEST_RSP_AT 0xc00
#define X86_BP 5

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct kvm_vcpu_arch {
	unsigned long regs[1];
};

struct kvm_vcpu {
	struct kvm_vcpu_arch arch;
};

struct loaded_vmcs {
	struct vmcs *vmcs;
};

struct vcpu_vmx {
	struct kvm_vcpu vcpu;
	struct loaded_vmcs *loaded_vmcs;
};
#pragma clang attribute pop

struct {
	__uint(type, BPF_MAP_TYPE_QUEUE);
	__uint(max_entries, 1 << 18);
	__type(value, struct oracle_exit);
} exits SEC(".maps");

SEC("raw_tp/kvm_exit")
int note_exit(__u64 *arguments)
{
	struct vcpu_vmx *vmx = (void *)arguments[0];
	const char *vmcs = (void *)BPF_CORE_READ(vmx, loaded_vmcs, vmcs);
	const __u64 *regs = (void *)&vmx->vcpu.arch.regs;
	struct oracle_exit exit = { .time_ns = bpf_ktime_get_ns() };

	bpf_probe_read_kernel(&exit.sp, sizeof(exit.sp), vmcs + BOCHS_GUEST_RSP_AT);
	bpf_probe_read_kernel(&exit.bp, sizeof(exit.bp), regs + X86_BP);
	bpf_map_push_elem(&exits, &exit, BPF_EXIST);
	return 0;
}
