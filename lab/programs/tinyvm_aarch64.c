/* tinyvm_aarch64.c - the tiny guest, at EL1 with its MMU off. */
#include "tinyvm.h"

#include <stddef.h>
#include <string.h>

enum { CODE_GPA = 0x1000, DONE_GPA = TINYVM_MMIO_GPA + 0x1000 };

#define NOP 0xd503201f

const char tinyvm_exit_kinds[] = "hvc, sysreg, mmio-write, mmio-read, fault or none";

static const struct {
	const char *kind;
	uint32_t code[2];
} exits[] = {
	{ "hvc", { 0xd2b08000, 0xd4000002 } },	 /* mov x0, PSCI_VERSION; hvc 0 */
	{ "sysreg", { 0xd5380400, NOP } },	 /* mrs x0, ID_AA64PFR0_EL1 */
	{ "mmio-write", { 0xb9000120, NOP } },	 /* str w0, [x9] */
	{ "mmio-read", { 0xb9400120, NOP } },	 /* ldr w0, [x9] */
	{ "fault", { 0xb9000160, 0x9140056b } }, /* str w0, [x11]; add x11, x11, 4096 */
	{ "none", { NOP, NOP } },
};

bool tinyvm_load_guest(uint8_t *ram, const char *kind)
{
	/* subs x8, x8, 1; b.ne start; str w0, [x10] */
	static const uint32_t loop[] = { 0xf1000508, 0x54ffffa1, 0xb9000140 };

	for (size_t i = 0; i < sizeof(exits) / sizeof(exits[0]); i++) {
		if (kind && strcmp(kind, exits[i].kind) != 0)
			continue;
		memcpy(ram + CODE_GPA, exits[i].code, sizeof(exits[i].code));
		memcpy(ram + CODE_GPA + sizeof(exits[i].code), loop, sizeof(loop));
		return true;
	}
	return false;
}

#define SET_REGISTER(vcpu, member, value) set_register(vcpu, KVM_REG_ARM_CORE_REG(member), value)

static void set_register(int vcpu, uint64_t index, uint64_t value)
{
	struct kvm_one_reg reg = {
		.id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | index,
		.addr = (uintptr_t)&value,
	};

	TINYVM_IOCTL(vcpu, KVM_SET_ONE_REG, &reg);
}

void tinyvm_reset_vcpu(int kvm, int vm, int vcpu, uint64_t count)
{
	struct kvm_vcpu_init init = { 0 };

	(void)kvm;
	TINYVM_IOCTL(vm, KVM_ARM_PREFERRED_TARGET, &init);
	init.features[0] |= 1 << KVM_ARM_VCPU_PSCI_0_2;
	TINYVM_IOCTL(vcpu, KVM_ARM_VCPU_INIT, &init);
	SET_REGISTER(vcpu, regs.pc, CODE_GPA);
	SET_REGISTER(vcpu, regs.regs[8], count);
	SET_REGISTER(vcpu, regs.regs[9], TINYVM_MMIO_GPA);
	SET_REGISTER(vcpu, regs.regs[10], DONE_GPA);
	SET_REGISTER(vcpu, regs.regs[11], TINYVM_UNTOUCHED_GPA);
}

/* WFI would not leave the kernel, and PSCI's SYSTEM_OFF would stop the other vCPUs too. */
bool tinyvm_guest_done(const struct kvm_run *run)
{
	return run->exit_reason == KVM_EXIT_MMIO && run->mmio.phys_addr == DONE_GPA;
}
