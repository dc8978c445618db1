#include "kvm/arch/s390.h"

#include "kvm/arch/rules.h"

enum { INTERCEPTS, INSTRUCTIONS, SIGP_ORDERS, DIAGNOSES, PROGRAM_CHECKS };

#define WAIT_STATE 0x1c

/* @instruction begins in the top byte. Some opcodes go on in the second or the sixth byte. */
static uint32_t opcode(uint64_t instruction)
{
	uint32_t first = (uint8_t)(instruction >> 56), second = (uint8_t)(instruction >> 48);

	switch (first) {
	case 0x01:
	case 0xb2:
	case 0xb9:
	case 0xe3: /* it goes on in the sixth, but KVM's names are listed by the second */
	case 0xe5:
		return first << 8 | second;
	case 0xaa:
	case 0xc8:
		return first << 8 | (second & 0xf);
	case 0xeb:
		return first << 8 | (uint8_t)(instruction >> 16);
	default:
		return first;
	}
}

static unsigned int step_exit(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(INTERCEPTS, (uint32_t)fields[0]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

/* Each of the next four says more about the exit than the event before it did. */
static unsigned int step_instruction(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(INSTRUCTIONS, opcode(fields[0]));
	return KS_STEP_KEY;
}

static unsigned int step_sigp(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(SIGP_ORDERS, (uint32_t)fields[0]);
	return KS_STEP_KEY;
}

static unsigned int step_diagnose(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(DIAGNOSES, (uint32_t)fields[0]);
	return KS_STEP_KEY;
}

static unsigned int step_program_check(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(PROGRAM_CHECKS, (uint32_t)fields[0]);
	return KS_STEP_KEY;
}

static bool is_halt(uint64_t key)
{
	return key == ks_code_key(INTERCEPTS, WAIT_STATE);
}

static const struct ks_kvm_rule exit_rules[] = {
	KS_RULE_ENTRY("kvm_s390_sie_enter"),
	{ "kvm", "kvm_s390_sie_exit", { "icptcode" }, step_exit, .is_exit = true },
	{ "kvm",
	  "kvm_s390_intercept_instruction",
	  { "instruction" },
	  step_instruction,
	  .optional = true },
	{ "kvm", "kvm_s390_handle_sigp", { "order_code" }, step_sigp, .optional = true },
	{ "kvm", "kvm_s390_handle_diag", { "code" }, step_diagnose, .optional = true },
	{ "kvm", "kvm_s390_intercept_prog", { "code" }, step_program_check, .optional = true },
	{ 0 },
};

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[INTERCEPTS] = { ks_s390_intercepts, "kvm_s390_sie_exit", "icptcode", 0 },
		.codes[INSTRUCTIONS] = { ks_s390_instructions, "kvm_s390_intercept_instruction",
					 "instruction", 0 },
		.codes[SIGP_ORDERS] = { ks_s390_sigp_orders, "kvm_s390_handle_sigp", "order_code",
					0 },
		.codes[DIAGNOSES] = { ks_s390_diagnoses, "kvm_s390_handle_diag", "code", 0 },
		.codes[PROGRAM_CHECKS] = { ks_s390_program_checks, "kvm_s390_intercept_prog",
					   "code", 0 },
		.is_halt = is_halt,
	},
	{ 0 },
};

static const char *const machines[] = { "s390", NULL };

const struct ks_kvm_arch ks_kvm_s390 = { machines, kinds, "id", "pswaddr" };
