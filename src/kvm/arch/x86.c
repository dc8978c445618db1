#include "kvm/arch/x86.h"

#include "kvm/arch/rules.h"

enum { VMX_HLT = 12, SVM_HLT = 0x78, SVM_IDLE_HLT = 0xa6 };

/* Not MWAIT: where that exits at all, KVM skips it and enters the guest again at once. */
static bool is_halt(uint64_t key)
{
	uint32_t code = (uint32_t)key;

	if ((uint8_t)(key >> 32) == KS_ISA_VMX)
		return code == VMX_HLT;
	return code == SVM_HLT || code == SVM_IDLE_HLT;
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_exit", { "exit_reason", "isa" }, KS_SHARED(x86_exit), .is_exit = true },
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	KS_RULE_MMIO,
	{ "kvm", "kvm_fast_mmio", { "gpa" }, KS_SHARED(fast_mmio), .optional = true },
	{ 0 },
};

static const struct ks_kvm_rule port_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_pio", { "port", "rw" }, KS_SHARED(access) },
	{ 0 },
};

static const struct ks_kvm_rule msr_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_msr", { "ecx", "write" }, KS_SHARED(access) },
	{ 0 },
};

static const struct ks_kvm_rule cpuid_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_cpuid", { "function" }, KS_SHARED(cpuid) },
	{ 0 },
};

static const struct ks_kvm_rule fault_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_exit", { "exit_reason", "isa" }, KS_SHARED(x86_fault_exit), .is_exit = true },
	{ "kvm", "kvm_page_fault", { "fault_address" }, KS_SHARED(fault) },
	KS_RULE_MMIO_IS_NO_FAULT,
	{ 0 },
};

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[KS_ISA_VMX] = { ks_vmx_exits, "kvm_exit", "exit_reason", 0 },
		.codes[KS_ISA_SVM] = { ks_svm_exits, "kvm_exit", "exit_reason", 1 },
		.set_field = "isa",
		.code_field = "exit_reason",
		.flags = ks_vmx_flags,
		.is_halt = is_halt,
	},
	{ "mmio", "MMIO Access", mmio_rules, .space = KS_SPACE_PC_MMIO },
	{ "ioport", "IO Port Access", port_rules, .space = KS_SPACE_PORT },
	{ "msr", "MSR Access", msr_rules, .space = KS_SPACE_MSR },
	{ "cpuid", "CPUID Leaf", cpuid_rules, .space = KS_SPACE_CPUID },
	{ "fault", "Guest Memory", fault_rules, .space = KS_SPACE_RAM },
	{ 0 },
};

static const char *const machines[] = { "x86", "i386", "i486", "i586", "i686", NULL };

const struct ks_kvm_arch ks_kvm_x86 = { machines, kinds, "vcpu_id", "guest_rip" };
