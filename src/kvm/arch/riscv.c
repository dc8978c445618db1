/* riscv.c - the KVM tracepoints and exit codes of RISC-V. */
#include "kvm/arch/rules.h"

enum { EXCEPTIONS, INTERRUPTS };

#define VIRTUAL_INSTRUCTION 22
#define INSTRUCTION_WFI 0x10500073
#define FLAG_WFI KS_KEY_FLAG(0)

static const struct ks_kvm_name exceptions[] = {
	{ 0, "INST_MISALIGNED" },
	{ 1, "INST_ACCESS" },
	{ 2, "INST_ILLEGAL" },
	{ 3, "BREAKPOINT" },
	{ 4, "LOAD_MISALIGNED" },
	{ 5, "LOAD_ACCESS" },
	{ 6, "STORE_MISALIGNED" },
	{ 7, "STORE_ACCESS" },
	{ 8, "SYSCALL" },
	{ 9, "HYPERVISOR_SYSCALL" },
	{ 10, "SUPERVISOR_SYSCALL" },
	{ 12, "INST_PAGE_FAULT" },
	{ 13, "LOAD_PAGE_FAULT" },
	{ 15, "STORE_PAGE_FAULT" },
	{ 20, "INST_GUEST_PAGE_FAULT" },
	{ 21, "LOAD_GUEST_PAGE_FAULT" },
	{ 22, "VIRTUAL_INST_FAULT" },
	{ 23, "STORE_GUEST_PAGE_FAULT" },
	{ 0 },
};

static const struct ks_kvm_name interrupts[] = {
	{ 1, "IRQ_S_SOFT" },   { 2, "IRQ_VS_SOFT" }, { 3, "IRQ_M_SOFT" },   { 5, "IRQ_S_TIMER" },
	{ 6, "IRQ_VS_TIMER" }, { 7, "IRQ_M_TIMER" }, { 9, "IRQ_S_EXT" },    { 10, "IRQ_VS_EXT" },
	{ 11, "IRQ_M_EXT" },   { 12, "IRQ_S_GEXT" }, { 13, "IRQ_PMU_OVF" }, { 0 },
};

/* The top bit of scause, which has 32 bits or 64, marks an interrupt. */
static unsigned int decode_exit(const uint64_t *fields, uint64_t *key)
{
	uint64_t cause = fields[0], value = fields[1];

	*key = ks_code_key(cause >> 31 ? INTERRUPTS : EXCEPTIONS, cause & INT32_MAX);
	if (cause == VIRTUAL_INSTRUCTION && value == INSTRUCTION_WFI)
		*key |= FLAG_WFI;
	return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
}

static bool is_halt(uint64_t key)
{
	return key & FLAG_WFI;
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	{ "kvm", "kvm_exit", { "scause", "stval|" }, .decode = decode_exit, .is_exit = true },
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"), KS_RULE_EXIT, KS_RULE_MMIO, { 0 }
};

static const struct ks_kvm_name flags[] = { { FLAG_WFI, "WFI" }, { 0 } };

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[EXCEPTIONS] = { exceptions, "kvm_exit", "scause", 0 },
		.codes[INTERRUPTS].names = interrupts,
		.flags = flags,
		.is_halt = is_halt,
	},
	{ "mmio", "MMIO Access", mmio_rules, .space = KS_SPACE_MMIO },
	{ 0 },
};

const struct ks_kvm_arch ks_kvm_riscv = { { "riscv" }, kinds, .ip_field = "sepc" };
