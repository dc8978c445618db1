/* access.h - the ports, registers and addresses that a guest reaches for, and what they are. */
#pragma once
#include "base/buf.h"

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

static inline uint64_t ks_access_key(uint64_t address, bool write)
{
	return address << 1 | write;
}

/* The address of an arm64 system register. */
#define KS_SYSREG(op0, op1, crn, crm, op2)                                                         \
	((op0) << 14 | (op1) << 11 | (crn) << 7 | (crm) << 3 | (op2))

#define KS_MIN_RANGE_BITS 12

/* The aligned range of 2^@bits bytes around @gpa, which may be the key of a smaller range. */
static inline uint64_t ks_range_key(uint64_t gpa, unsigned int bits)
{
	return gpa >> bits << bits | bits;
}

/* Appends its name, as perf spells it: "0x71:PIN". */
void ks_access_name(struct ks_access access, struct ks_buf *out);

/* Appends what it is, such as "HPET main counter"; nothing if that is not known. */
void ks_access_meaning(struct ks_access access, struct ks_buf *out);

/* Appends what to blame for it, as a sentence would have it: "the HPET", "port 0xc050". */
void ks_access_device(struct ks_access access, struct ks_buf *out);
