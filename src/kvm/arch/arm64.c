#include "kvm/arch/arm64.h"

#include "kvm/arch/rules.h"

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

static const struct ks_kvm_name flags[] = { { KS_ARM64_FLAG_WFE, "WFE" }, { 0 } };

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[KS_ARM64_EXCEPTIONS] = { ks_arm64_exceptions, "kvm_exit", "ret", 0 },
		.codes[KS_ARM64_CLASSES] = { ks_arm64_classes, "kvm_exit", "esr_ec", 0 },
		.flags = flags,
		.is_halt = is_halt,
	},
	{ "mmio", "MMIO Access", ks_mmio_rules, .space = KS_SPACE_VIRT_MMIO },
	{ "sysreg", "System Register", sysreg_rules, .space = KS_SPACE_SYSREG },
	{ "fault", "Guest Memory", fault_rules, .space = KS_SPACE_RAM },
	{ 0 },
};

static const char *const machines[] = { "aarch64", "arm64", NULL };

const struct ks_kvm_arch ks_kvm_arm64 = { machines, kinds, .ip_field = "vcpu_pc" };
