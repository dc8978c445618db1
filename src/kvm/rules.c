#include "kvm/rules.h"

/* The "type" field of kvm_mmio. */
enum { MMIO_READ_UNSATISFIED, MMIO_READ, MMIO_WRITE };

/* A write is traced before it is carried out, and a read once its value is there. */
unsigned int ks_step_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1] == MMIO_WRITE);
	if (fields[1] == MMIO_WRITE)
		return KS_STEP_BEGIN | KS_STEP_KEY;
	return fields[1] == MMIO_READ ? KS_STEP_KEY | KS_STEP_END : 0;
}

unsigned int ks_step_fault(const uint64_t *fields, uint64_t *key)
{
	*key = ks_range_key(fields[0], KS_MIN_RANGE_BITS);
	return KS_STEP_KEY;
}

const struct ks_kvm_rule ks_mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	KS_RULE_MMIO,
	{ 0 },
};
