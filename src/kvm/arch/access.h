/* access.h - the ports, registers and addresses that a guest reaches for, and what they are. */
#pragma once
#include "base/buf.h"
#include "kvm/arch/steps.h"

enum ks_space {
	KS_SPACE_NONE,
	KS_SPACE_MMIO,	    /* with no known layout */
	KS_SPACE_PC_MMIO,   /* x86 */
	KS_SPACE_VIRT_MMIO, /* arm64, where QEMU's "virt" board is the usual layout */
	KS_SPACE_PORT,
	KS_SPACE_MSR,
	KS_SPACE_CPUID,
	KS_SPACE_SYSREG,
	KS_SPACE_RAM, /* its keys are from ks_range_key(), and all others from ks_access_key() */
};

struct ks_access {
	enum ks_space space;
	uint64_t key;
};

/* Stands for accesses that are summed without their addresses. */
#define KS_OTHER_ACCESSES UINT64_MAX

/* Appends its name, as perf spells it: "0x71:PIN". */
void ks_access_name(struct ks_access access, struct ks_buf *out);

/* Appends what it is, such as "HPET main counter"; nothing if that is not known. */
void ks_access_meaning(struct ks_access access, struct ks_buf *out);

/* Appends what to blame for it, as a sentence would have it: "the HPET", "port 0xc050". */
void ks_access_device(struct ks_access access, struct ks_buf *out);
