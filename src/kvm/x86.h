/* x86.h - the keys of x86's intervals, for whatever else makes or reads them. */
#pragma once
#include "kvm/arch.h"

/* The "isa" field of kvm_exit. */
enum { KS_ISA_VMX = 1, KS_ISA_SVM = 2 };

/* VMX keeps flags above the 16 bits of its reason. In a key they stand apart from all SVM codes. */
#define KS_VMX_FLAGS_SHIFT 32

static inline uint64_t ks_x86_exit_key(uint64_t isa, uint32_t reason)
{
	uint64_t flags = isa == KS_ISA_VMX ? reason & 0xffff0000 : 0;

	return flags << KS_VMX_FLAGS_SHIFT |
	       ks_code_key((unsigned int)isa, reason ^ (uint32_t)flags);
}

extern const struct ks_kvm_name ks_vmx_exits[], ks_vmx_flags[], ks_svm_exits[];
