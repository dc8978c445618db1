#include "kvm/x86.h"

#include "kvm/rules.h"

enum { VMX_HLT = 12, VMX_MWAIT = 36, VMX_EPT_VIOLATION = 48 };
enum { SVM_HLT = 0x78, SVM_MWAIT = 0x8b, SVM_MWAIT_COND, SVM_IDLE_HLT = 0xa6, SVM_NPF = 0x400 };

static unsigned int step_exit(const uint64_t *fields, uint64_t *key)
{
	*key = ks_x86_exit_key(fields[1], (uint32_t)fields[0]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static unsigned int step_access(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static unsigned int step_cpuid(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], false);
	return KS_STEP_KEY;
}

/* A write to an ioeventfd that needs no decoding, such as a virtio doorbell under VMX. */
static unsigned int step_fast_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], true);
	return KS_STEP_KEY;
}

/* Without a second level of paging, kvm_page_fault has the guest's virtual address. */
static unsigned int step_fault_exit(const uint64_t *fields, uint64_t *key KS_UNUSED)
{
	bool is_second_level = fields[1] == KS_ISA_VMX ? (uint16_t)fields[0] == VMX_EPT_VIOLATION
						       : fields[0] == SVM_NPF;

	return is_second_level ? KS_STEP_BEGIN : KS_STEP_DROP;
}

static bool is_halt(uint64_t key)
{
	uint32_t code = (uint32_t)key;

	if ((uint8_t)(key >> 32) == KS_ISA_VMX)
		return code == VMX_HLT || code == VMX_MWAIT;
	return code == SVM_HLT || code == SVM_IDLE_HLT || code == SVM_MWAIT ||
	       code == SVM_MWAIT_COND;
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_exit", { "exit_reason", "isa" }, .step = step_exit, .is_exit = true },
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	KS_RULE_MMIO,
	{ "kvm", "kvm_fast_mmio", { "gpa" }, .step = step_fast_mmio, .optional = true },
	{ 0 },
};

static const struct ks_kvm_rule port_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_pio", { "port", "rw" }, .step = step_access },
	{ 0 },
};

static const struct ks_kvm_rule msr_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_msr", { "ecx", "write" }, .step = step_access },
	{ 0 },
};

static const struct ks_kvm_rule cpuid_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_cpuid", { "function" }, .step = step_cpuid },
	{ 0 },
};

static const struct ks_kvm_rule fault_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_exit", { "exit_reason", "isa" }, .step = step_fault_exit, .is_exit = true },
	{ "kvm", "kvm_page_fault", { "fault_address" }, .step = ks_step_fault },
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
