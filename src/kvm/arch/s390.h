/* s390.h - the names of s390's exits. */
#pragma once
#include "kvm/arch/arch.h"

extern const struct ks_kvm_name ks_s390_intercepts[], ks_s390_instructions[], ks_s390_sigp_orders[],
	ks_s390_diagnoses[], ks_s390_program_checks[];
