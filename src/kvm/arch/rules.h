/* rules.h - the rules that several architectures share. */
#pragma once
#include "kvm/arch/arch.h"

/* clang-format off */
#define KS_SHARED(name) .decode = ks_decode_##name, .shared = KS_SHARED_##name
#define KS_RULE_ENTRY(event) { "kvm", event, .actions = KS_INTERVAL_END, .is_entry = true }
/* This rule opens an interval at the exit, and leaves its key to a later event. */
#define KS_RULE_EXIT { "kvm", "kvm_exit", .actions = KS_INTERVAL_BEGIN, .is_exit = true }
#define KS_RULE_MMIO { "kvm", "kvm_mmio", { "gpa", "type" }, KS_SHARED(mmio) }
/* An MMIO access also begins as a page fault, and must not be counted as one. */
#define KS_RULE_MMIO_IS_NO_FAULT { "kvm", "kvm_mmio", .actions = KS_INTERVAL_DROP, .optional = true }
/* clang-format on */
