/*
 * oracle.bpf.c - notes the guest's stack pointer at each exit, on a host that Bochs emulates.
 *
 * Bochs keeps the whole VMCS in memory, which a real CPU need not. KVM is not asked for the
 * pointer, and so has it no more often than without this program.
 */
#include "capture/bpf/kernel.h"

#include "oracle.h"

/* These are of Bochs 3.0. With any others no sample finds its exit, and the tests fail. */
#define BOCHS_GUEST_RSP_AT 0xc00
#define BOCHS_GUEST_RIP_AT 0xc08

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
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 1 << 17);
	__type(key, __u64);
	__type(value, __u64);
} stack_pointers SEC(".maps");

SEC("raw_tp/kvm_exit")
int note_stack_pointer(__u64 *arguments)
{
	struct vcpu_vmx *vmx = (void *)arguments[0];
	const char *vmcs = (void *)BPF_CORE_READ(vmx, loaded_vmcs, vmcs);
	__u64 regs[ORACLE_REGISTERS], ip, sp;

	if (bpf_probe_read_kernel(regs, sizeof(regs), &vmx->vcpu.arch.regs) ||
	    bpf_probe_read_kernel(&ip, sizeof(ip), vmcs + BOCHS_GUEST_RIP_AT) ||
	    bpf_probe_read_kernel(&sp, sizeof(sp), vmcs + BOCHS_GUEST_RSP_AT))
		return 0;

	__u64 key = oracle_key(ip, regs);

	bpf_map_update_elem(&stack_pointers, &key, &sp, BPF_ANY);
	return 0;
}
