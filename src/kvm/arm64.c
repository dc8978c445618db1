#include "kvm/arm64.h"

#include "kvm/rules.h"

#define CLASS_WFX 0x01
#define FLAG_WFE KS_KEY_FLAG(0)

static unsigned int step_exit(const uint64_t *fields, uint64_t *key)
{
	*key = ks_arm64_exit_key((uint32_t)fields[0], (uint32_t)fields[1]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

/* WFI idles and WFE spins on a lock, yet they share a class. */
static unsigned int step_wfx(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(KS_ARM64_CLASSES, CLASS_WFX) | FLAG_WFE;
	return fields[0] ? KS_STEP_KEY : 0;
}

/* The syndrome has Op0, Op2, Op1, CRn, a general register, CRm, and 1 for a read. */
static unsigned int step_sysreg(const uint64_t *fields, uint64_t *key)
{
	uint64_t iss = fields[0];

	*key = ks_access_key(KS_SYSREG(iss >> 20 & 3, iss >> 14 & 7, iss >> 10 & 15, iss >> 1 & 15,
				       iss >> 17 & 7),
			     !(iss & 1));
	return KS_STEP_KEY;
}

static bool is_halt(uint64_t key)
{
	return key == ks_code_key(KS_ARM64_CLASSES, CLASS_WFX);
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm",
	  "kvm_exit",
	  { "ret|idx", "esr_ec|hsr_ec|exit_reason" },
	  .step = step_exit,
	  .is_exit = true },
	{ "kvm", "kvm_wfx_arm64", { "is_wfe" }, .step = step_wfx, .optional = true },
	{ 0 },
};

static const struct ks_kvm_rule sysreg_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_handle_sys_reg", { "hsr" }, .step = step_sysreg },
	{ 0 },
};

static const struct ks_kvm_rule fault_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	{ "kvm", "kvm_guest_fault", { "ipa" }, .step = ks_step_fault },
	KS_RULE_MMIO_IS_NO_FAULT,
	{ 0 },
};

static const struct ks_kvm_name flags[] = { { FLAG_WFE, "WFE" }, { 0 } };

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
