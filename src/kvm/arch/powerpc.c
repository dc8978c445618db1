/* powerpc.c - the events of Book3S HV. */
#include "kvm/arch/powerpc.h"

#define TRAP_SYSCALL 0xc00
#define H_CEDE 0xe0
#define FLAG_CEDED KS_KEY_FLAG(0)

/* A vCPU with nothing to do cedes its CPU with a hypercall. */
static unsigned int step_exit(const uint64_t *fields, uint64_t *key)
{
	*key = (uint32_t)fields[0] | (fields[0] == TRAP_SYSCALL && fields[1] ? FLAG_CEDED : 0);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static unsigned int step_hcall(const uint64_t *fields, uint64_t *key)
{
	*key = (uint32_t)fields[0];
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static bool exit_is_halt(uint64_t key)
{
	return key & FLAG_CEDED;
}

static bool hcall_is_halt(uint64_t key)
{
	return key == H_CEDE;
}

static const struct ks_kvm_rule exit_rules[] = {
	{ "kvm_hv", "kvm_guest_enter", .steps = KS_STEP_END, .is_entry = true },
	{ "kvm_hv", "kvm_guest_exit", { "trap", "ceded|" }, .step = step_exit, .is_exit = true },
	{ 0 },
};

static const struct ks_kvm_rule hcall_rules[] = {
	{ "kvm_hv", "kvm_guest_enter", .steps = KS_STEP_DROP, .is_entry = true },
	{ "kvm_hv", "kvm_hcall_enter", { "req" }, .step = step_hcall },
	{ "kvm_hv", "kvm_hcall_exit", .steps = KS_STEP_END },
	{ 0 },
};

static const struct ks_kvm_name flags[] = { { FLAG_CEDED, "CEDED" }, { 0 } };

static const struct ks_kvm_kind kinds[] = {
	{
		"vmexit",
		"VM-EXIT",
		exit_rules,
		.codes[0] = { ks_powerpc_traps, "kvm_guest_exit", "trap", 0 },
		.flags = flags,
		.is_halt = exit_is_halt,
	},
	{
		"hcall",
		"HCALL-EVENT",
		hcall_rules,
		.codes[0] = { ks_powerpc_hcalls, "kvm_hcall_enter", "req", 0 },
		.is_halt = hcall_is_halt,
	},
	{ 0 },
};

static const char *const machines[] = { "ppc", "powerpc", NULL };

const struct ks_kvm_arch ks_kvm_powerpc = { machines, kinds, "vcpu_id", "pc" };
