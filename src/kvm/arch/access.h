/* access.h - names the ports, registers and addresses that a guest accesses. */
#pragma once
#include "base/buf.h"
#include "kvm/arch/decode.h"

enum ks_space {
	KS_SPACE_NONE,
	KS_SPACE_MMIO,	    /* with no known layout */
	KS_SPACE_PC_MMIO,   /* x86 */
	KS_SPACE_VIRT_MMIO, /* arm64, where QEMU's "virt" board is the usual layout */
	KS_SPACE_PORT,
	KS_SPACE_MSR,
	KS_SPACE_CPUID,
	KS_SPACE_SYSREG,
	KS_SPACE_RAM, /* keyed by ks_range_key(); all other spaces by ks_access_key() */
};

struct ks_access {
	enum ks_space space;
	uint64_t key;
};

/* The key of accesses that are summed without their addresses. */
#define KS_OTHER_ACCESSES UINT64_MAX

/* Appends the access's name as perf spells it: "0x71:PIN". */
void ks_access_name(struct ks_access access, struct ks_buf *out);

/* Appends what lies at the address, such as "HPET main counter", or nothing if that is unknown. */
void ks_access_meaning(struct ks_access access, struct ks_buf *out);

/* Appends the accessed device, worded for use in a sentence: "the HPET", "port 0xc050". */
void ks_access_device(struct ks_access access, struct ks_buf *out);
