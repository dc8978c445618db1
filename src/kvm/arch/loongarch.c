/* loongarch.c - the KVM tracepoints and exit codes of LoongArch. */
#include "kvm/arch/rules.h"

enum { EXCEPTIONS, PRIVILEGED };
enum { OTHER, CPUCFG, CSR, IOCSR, IDLE };

static const struct ks_kvm_name exceptions[] = {
	{ 0, "Interrupt" },  { 1, "Mem Read" },
	{ 2, "Mem Store" },  { 3, "Inst Fetch" },
	{ 4, "Mem Modify" }, { 15, "FPU" },
	{ 16, "LSX" },	     { 17, "LASX" },
	{ 21, "LBT" },	     { 22, "Privilege Error" },
	{ 23, "Hypercall" }, { 0 },
};

static const struct ks_kvm_name privileged[] = {
	{ OTHER, "Others" }, { CPUCFG, "CPUCFG" }, { CSR, "CSR" },
	{ IOCSR, "IOCSR" },  { IDLE, "Idle" },	   { 0 },
};

/* Opcodes differ in length, so each is compared after its operand bits are shifted out. */
static const struct {
	uint32_t opcode, operand_bits, code;
} opcodes[] = {
	{ 0x1b, 10, CPUCFG }, { 0x04, 24, CSR }, { 0xc90, 15, IOCSR }, { 0xc91, 15, IDLE }
};

static unsigned int decode_exit(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(EXCEPTIONS, (uint32_t)fields[0]);
	return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
}

static unsigned int decode_privileged(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(PRIVILEGED, OTHER);
	for (size_t i = 0; i < KS_ARRAY_LEN(opcodes); i++)
		if (fields[0] >> opcodes[i].operand_bits == opcodes[i].opcode)
			*key = ks_code_key(PRIVILEGED, opcodes[i].code);
	return KS_INTERVAL_KEY;
}

static bool is_halt(uint64_t key)
{
	return key == ks_code_key(PRIVILEGED, IDLE);
}

/* kvm_enter fires on return from the VMM, and kvm_reenter after any other exit. */
static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_enter"),
	KS_RULE_ENTRY("kvm_reenter"),
	{ "kvm", "kvm_exit", { "reason" }, .decode = decode_exit, .is_exit = true },
	{ "kvm", "kvm_exit_gspr", { "inst_word" }, .decode = decode_privileged, .optional = true },
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	KS_RULE_ENTRY("kvm_enter"), KS_RULE_ENTRY("kvm_reenter"), KS_RULE_EXIT, KS_RULE_MMIO, { 0 },
};

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[EXCEPTIONS] = { exceptions, "kvm_exit", "reason", 0 },
		.codes[PRIVILEGED].names = privileged,
		.is_halt = is_halt,
	},
	{ "mmio", "MMIO Access", mmio_rules, .space = KS_SPACE_MMIO },
	{ 0 },
};

const struct ks_kvm_arch ks_kvm_loongarch = { { "loongarch" }, kinds, "vcpu_id", "pc" };
