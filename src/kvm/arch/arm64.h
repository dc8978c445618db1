/* arm64.h - our names for arm64's exits. */
#pragma once
#include "kvm/arch/arch.h"

extern const struct ks_kvm_name ks_arm64_exceptions[], ks_arm64_classes[];
