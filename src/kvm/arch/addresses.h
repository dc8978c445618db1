/* addresses.h - the devices and registers at well-known addresses, for each address space. */
#pragma once
#include "base/compiler.h"

/* A list ends with an entry that has neither device nor name. The first match wins. */
struct ks_known_address {
	uint32_t first, count;
	const char *device; /* NULL for a CPU register that belongs to no device */
	const char *name;   /* NULL if only the device is known */
};

extern const struct ks_known_address ks_pc_ports[], ks_pc_mmio[], ks_apic_registers[],
	ks_x86_msrs[], ks_cpuid_leaves[];
extern const struct ks_known_address ks_virt_mmio[], ks_arm64_sysregs[];

/* The local APIC's registers have the same numbers in memory, 16 bytes apart, and as MSRs. */
#define KS_APIC_GPA 0xfee00000
#define KS_X2APIC_MSR 0x800
#define KS_APIC_REGISTERS 0x100
