#include "kvm/arch/access.h"

#include <inttypes.h>

#include "kvm/arch/addresses.h"

static const struct space {
	const char *read, *write; /* suffixes of an access's name */
	const char *noun;	  /* put before an address that is not in @known */
	/* Unknown addresses within one block of this size are taken for one device. */
	uint64_t device_bytes;
	const struct ks_known_address *known;
} spaces[] = {
	[KS_SPACE_MMIO] = { ":R", ":W", "the device at", 4096, NULL },
	[KS_SPACE_PC_MMIO] = { ":R", ":W", "the device at", 4096, ks_pc_mmio },
	[KS_SPACE_VIRT_MMIO] = { ":R", ":W", "the device at", 4096, ks_virt_mmio },
	[KS_SPACE_PORT] = { ":PIN", ":POUT", "port", 1, ks_pc_ports },
	[KS_SPACE_MSR] = { ":R", ":W", "MSR", 1, ks_x86_msrs },
	[KS_SPACE_CPUID] = { "", "", "CPUID leaf", 1, ks_cpuid_leaves },
	[KS_SPACE_SYSREG] = { ":R", ":W", "system register", 1, ks_arm64_sysregs },
	[KS_SPACE_RAM] = { "", "", "guest memory", 1, NULL },
};

static struct ks_known_address look_up(struct ks_access access)
{
	const struct ks_known_address *known = spaces[access.space].known;
	uint64_t address = access.key >> 1, apic = UINT64_MAX;

	if (access.space == KS_SPACE_PC_MMIO)
		apic = (address - KS_APIC_GPA) / 16;
	else if (access.space == KS_SPACE_MSR)
		apic = address - KS_X2APIC_MSR;
	if (apic < KS_APIC_REGISTERS) {
		known = ks_apic_registers;
		address = apic;
	}
	for (; known && (known->device || known->name); known++)
		if (address - known->first < known->count)
			return *known;
	return (struct ks_known_address){ 0 };
}

static void put_address(struct ks_access access, struct ks_buf *out)
{
	uint64_t address = access.key >> 1;

	if (access.space == KS_SPACE_RAM) {
		uint64_t last_offset = (UINT64_C(1) << (access.key & 63)) - 1;

		ks_buf_format(out, "0x%" PRIx64 "-0x%" PRIx64, access.key & ~last_offset,
			      access.key | last_offset);
	} else if (access.space == KS_SPACE_SYSREG) {
		unsigned int reg = (uint16_t)address;

		ks_buf_format(out, "S%u_%u_C%u_C%u_%u", reg >> 14, reg >> 11 & 7, reg >> 7 & 15,
			      reg >> 3 & 15, reg & 7);
	} else if (access.space == KS_SPACE_CPUID) {
		ks_buf_format(out, "0x%" PRIx64, address);
	} else {
		ks_buf_format(out, "%#" PRIx64, address);
	}
}

void ks_access_name(struct ks_access access, struct ks_buf *out)
{
	const struct space *space = &spaces[access.space];

	if (access.key == KS_OTHER_ACCESSES) {
		ks_buf_format(out, "[other]");
		return;
	}
	put_address(access, out);
	ks_buf_format(out, "%s", access.key & 1 ? space->write : space->read);
}

void ks_access_meaning(struct ks_access access, struct ks_buf *out)
{
	struct ks_known_address known = look_up(access);

	ks_buf_format(out, "%s%s%s", known.device ?: "", known.device && known.name ? " " : "",
		      known.name ?: "");
}

void ks_access_device(struct ks_access access, struct ks_buf *out)
{
	const struct space *space = &spaces[access.space];
	struct ks_known_address known = look_up(access);

	if (known.device) {
		ks_buf_format(out, "the %s", known.device);
		return;
	}
	ks_buf_format(out, "%s ", space->noun);
	if (known.name && access.space != KS_SPACE_CPUID) {
		ks_buf_format(out, "%s", known.name);
		return;
	}
	if (space->device_bytes > 1)
		access.key = ks_access_key((access.key >> 1) & -space->device_bytes, false);
	put_address(access, out);
}
