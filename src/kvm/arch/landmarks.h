/* landmarks.h - what is known to lie at an address, in each space. */
#pragma once
#include "base/compiler.h"

/* Lists end with one that has neither device nor name. The first that fits is the one. */
struct ks_landmark {
	uint32_t first, count;
	const char *device; /* NULL for a register of the CPU that stands alone */
	const char *name;   /* NULL if only the device is known */
};

extern const struct ks_landmark ks_pc_ports[], ks_pc_mmio[], ks_apic_registers[], ks_x86_msrs[],
	ks_cpuid_leaves[];
extern const struct ks_landmark ks_virt_mmio[], ks_arm64_sysregs[];

/* The local APIC's registers have the same numbers in memory, 16 bytes apart, and as MSRs. */
#define KS_APIC_GPA 0xfee00000
#define KS_X2APIC_MSR 0x800
#define KS_APIC_REGISTERS 0x100
