/* arm64.h - the keys of arm64's intervals, for whatever else makes or reads them. */
#pragma once
#include "kvm/arch.h"

enum { KS_ARM64_EXCEPTIONS, KS_ARM64_CLASSES };
enum { KS_ARM64_TRAP = 2 };

/* From the fields "ret" and "esr_ec" of kvm_exit. The top bit of @ret only marks an SError. */
static inline uint64_t ks_arm64_exit_key(uint32_t ret, uint32_t class)
{
	ret &= INT32_MAX;
	return ret == KS_ARM64_TRAP ? ks_code_key(KS_ARM64_CLASSES, class)
				    : ks_code_key(KS_ARM64_EXCEPTIONS, ret);
}

extern const struct ks_kvm_name ks_arm64_exceptions[], ks_arm64_classes[];
