#include "kvm/x86.h"

#include <inttypes.h>

/* The "type" field of kvm_mmio. */
enum { MMIO_READ_UNSATISFIED, MMIO_READ, MMIO_WRITE };

static unsigned int step_exit(const uint64_t *fields, uint64_t *key)
{
	*key = ks_x86_exit_key(fields[1], (uint32_t)fields[0]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

/* A write is traced before it is carried out, and a read once its value is there. */
static unsigned int step_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1] == MMIO_WRITE);
	if (fields[1] == MMIO_WRITE)
		return KS_STEP_BEGIN | KS_STEP_KEY;
	return fields[1] == MMIO_READ ? KS_STEP_KEY | KS_STEP_END : 0;
}

static unsigned int step_access(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static void name_exit(uint64_t key, struct ks_buf *out)
{
	uint32_t code = (uint32_t)key, isa = key >> 32 & 0xff;
	const char *name = isa == KS_ISA_VMX   ? ks_kvm_name_of(ks_vmx_exits, code)
			   : isa == KS_ISA_SVM ? ks_kvm_name_of(ks_svm_exits, code)
					       : NULL;

	if (name)
		ks_buf_format(out, "%s", name);
	else
		ks_buf_format(out, "UNKNOWN(0x%x)", code);
}

static void name_access(uint64_t key, struct ks_buf *out)
{
	ks_buf_format(out, "%#" PRIx64 ":%s", key >> 1, key & 1 ? "W" : "R");
}

static void name_port(uint64_t key, struct ks_buf *out)
{
	ks_buf_format(out, "%#" PRIx64 ":%s", key >> 1, key & 1 ? "POUT" : "PIN");
}

static const struct ks_kvm_rule exit_rules[] = {
	{ "kvm", "kvm_entry", .steps = KS_STEP_END, .is_entry = true },
	{ "kvm", "kvm_exit", { "exit_reason", "isa" }, .step = step_exit },
	{ 0 },
};

static const struct ks_kvm_rule mmio_rules[] = {
	{ "kvm", "kvm_entry", .steps = KS_STEP_END, .is_entry = true },
	{ "kvm", "kvm_exit", .steps = KS_STEP_BEGIN },
	{ "kvm", "kvm_mmio", { "gpa", "type" }, .step = step_mmio },
	{ 0 },
};

static const struct ks_kvm_rule port_rules[] = {
	{ "kvm", "kvm_entry", .steps = KS_STEP_END, .is_entry = true },
	{ "kvm", "kvm_pio", { "port", "rw" }, .step = step_access },
	{ 0 },
};

static const struct ks_kvm_rule msr_rules[] = {
	{ "kvm", "kvm_entry", .steps = KS_STEP_END, .is_entry = true },
	{ "kvm", "kvm_msr", { "ecx", "write" }, .step = step_access },
	{ 0 },
};

static const struct ks_kvm_kind kinds[] = {
	{ "vmexit", "VM-EXIT", exit_rules, .name_key = name_exit, .flags = ks_vmx_flags },
	{ "mmio", "MMIO Access", mmio_rules, .name_key = name_access },
	{ "ioport", "IO Port Access", port_rules, .name_key = name_port },
	{ "msr", "MSR Access", msr_rules, .name_key = name_access },
	{ 0 },
};

static const char *const machines[] = { "x86", "i386", "i486", "i586", "i686", NULL };

const struct ks_kvm_arch ks_kvm_x86 = { .machines = machines, .kinds = kinds };
