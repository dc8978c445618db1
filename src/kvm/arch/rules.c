#include "kvm/arch/rules.h"

const struct ks_kvm_rule ks_mmio_rules[] = {
	KS_RULE_ENTRY("kvm_entry"),
	KS_RULE_EXIT,
	KS_RULE_MMIO,
	{ 0 },
};
