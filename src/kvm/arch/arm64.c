/* arm64.c - the KVM tracepoints of arm64, and its exceptions as perf and KVM spell them. */
#include "kvm/arch/rules.h"

static const struct ks_kvm_name exceptions[] = {
	{ 0x00, "IRQ" }, { 0x01, "SERROR" }, { 0x03, "ILLEGAL" }, { 0xbadca11, "HYP_GONE" }, { 0 },
};

static const struct ks_kvm_name classes[] = {
	{ 0x00, "UNKNOWN" },	 { 0x01, "WFx" },
	{ 0x03, "CP15_32" },	 { 0x04, "CP15_64" },
	{ 0x05, "CP14_MR" },	 { 0x06, "CP14_LS" },
	{ 0x07, "FP_ASIMD" },	 { 0x08, "CP10_ID" },
	{ 0x09, "PAC" },	 { 0x0c, "CP14_64" },
	{ 0x0d, "BTI" },	 { 0x0e, "ILL" },
	{ 0x11, "SVC32" },	 { 0x12, "HVC32" },
	{ 0x13, "SMC32" },	 { 0x15, "SVC64" },
	{ 0x16, "HVC64" },	 { 0x17, "SMC64" },
	{ 0x18, "SYS64" },	 { 0x19, "SVE" },
	{ 0x1a, "ERET" },	 { 0x1c, "FPAC" },
	{ 0x1d, "SME" },	 { 0x1f, "IMP_DEF" },
	{ 0x20, "IABT_LOW" },	 { 0x21, "IABT_CUR" },
	{ 0x22, "PC_ALIGN" },	 { 0x24, "DABT_LOW" },
	{ 0x25, "DABT_CUR" },	 { 0x26, "SP_ALIGN" },
	{ 0x27, "MOPS" },	 { 0x28, "FP_EXC32" },
	{ 0x2c, "FP_EXC64" },	 { 0x2f, "SERROR" },
	{ 0x30, "BREAKPT_LOW" }, { 0x31, "BREAKPT_CUR" },
	{ 0x32, "SOFTSTP_LOW" }, { 0x33, "SOFTSTP_CUR" },
	{ 0x34, "WATCHPT_LOW" }, { 0x35, "WATCHPT_CUR" },
	{ 0x38, "BKPT32" },	 { 0x3a, "VECTOR32" },
	{ 0x3c, "BRK64" },	 { 0 },
};

static bool is_halt(uint64_t key)
{
	return key == ks_code_key(KS_ARM64_CLASSES, KS_ARM64_WFX);
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm",
	  "kvm_exit",
	  { "ret|idx", "esr_ec|hsr_ec|exit_reason" },
	  KS_SHARED(arm64_exit),
	  .is_exit = true },
	{ "kvm", "kvm_wfx_arm64", { "is_wfe" }, KS_SHARED(wfx), .optional = true },
	{ 0 },
};

static const struct ks_kvm_rule sysreg_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_handle_sys_reg", { "hsr" }, KS_SHARED(sysreg) },
	{ 0 },
};

static const struct ks_kvm_rule fault_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_guest_fault", { "ipa" }, KS_SHARED(fault) },
	KS_RULE_MMIO_IS_NO_FAULT,
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"), KS_RULE_EXIT, KS_RULE_MMIO, { 0 }
};

static const struct ks_kvm_name flags[] = { { KS_ARM64_FLAG_WFE, "WFE" }, { 0 } };

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[KS_ARM64_EXCEPTIONS] = { exceptions, "kvm_exit", "ret", 0 },
		.codes[KS_ARM64_CLASSES] = { classes, "kvm_exit", "esr_ec", 0 },
		.flags = flags,
		.is_halt = is_halt,
	},
	{ "mmio", "MMIO Access", mmio_rules, .space = KS_SPACE_VIRT_MMIO },
	{ "sysreg", "System Register", sysreg_rules, .space = KS_SPACE_SYSREG },
	{ "fault", "Guest Memory", fault_rules, .space = KS_SPACE_RAM },
	{ 0 },
};

const struct ks_kvm_arch ks_kvm_arm64 = { { "aarch64", "arm64" }, kinds, .ip_field = "vcpu_pc" };
