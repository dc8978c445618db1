/* powerpc.h - the names of powerpc's exits. */
#pragma once
#include "kvm/arch/arch.h"

extern const struct ks_kvm_name ks_powerpc_traps[], ks_powerpc_hcalls[];
