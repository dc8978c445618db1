/* x86.h - our names for x86's exits. */
#pragma once
#include "kvm/arch/arch.h"

extern const struct ks_kvm_name ks_vmx_exits[], ks_vmx_flags[], ks_svm_exits[];
