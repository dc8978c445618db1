/* tinyvm_x86_64.c - the tiny guest, in long mode. */
#include "tinyvm.h"

#include <string.h>

enum { CODE_GPA = 0x1000, PML4_GPA = 0x2000, PDPT_GPA = 0x3000, PD_GPA = 0x4000 };
enum { HPET_PD_GPA = 0x5000 };
enum { PTE_PRESENT_WRITABLE = 0x3, PTE_HUGE = 0x80 };
enum { MAX_LEAVES = 256 };

#define HPET_COUNTER_GPA 0xfed000f0

const char tinyvm_exit_kinds[] = "cpuid, out, in, mmio-write, mmio-read, hpet, msr, fault or none";

static const struct {
	const char *kind;
	uint8_t len, code[9];
} exits[] = {
	{ "cpuid", 4, { 0x31, 0xc0, 0x0f, 0xa2 } },	   /* xor eax, eax; cpuid */
	{ "out", 2, { 0xe6, 0x80 } },			   /* out 0x80, al */
	{ "in", 2, { 0xe4, 0x71 } },			   /* in al, 0x71 */
	{ "mmio-write", 2, { 0x89, 0x07 } },		   /* mov [rdi], eax */
	{ "mmio-read", 2, { 0x8b, 0x07 } },		   /* mov eax, [rdi] */
	{ "msr", 7, { 0xb9, 0x1b, 0, 0, 0, 0x0f, 0x32 } }, /* mov ecx, IA32_APIC_BASE; rdmsr */
	{ "hpet", 3, { 0x41, 0x8b, 0x01 } },		   /* mov eax, [r9] */
	{ "fault",
	  9,
	  { 0x89, 0x06, 0x48, 0x81, 0xc6, 0, 0x10, 0, 0 } }, /* mov [rsi], eax; add rsi, 4096 */
	{ "none", 0, { 0 } },
};

static void set_entry(uint8_t *table, uint64_t entry)
{
	memcpy(table, &entry, sizeof(entry));
}

bool tinyvm_load_guest(uint8_t *ram, const char *kind)
{
	set_entry(ram + PML4_GPA, PDPT_GPA | PTE_PRESENT_WRITABLE);
	set_entry(ram + PDPT_GPA, PD_GPA | PTE_PRESENT_WRITABLE);
	set_entry(ram + PD_GPA, PTE_HUGE | PTE_PRESENT_WRITABLE);
	set_entry(ram + PDPT_GPA + sizeof(uint64_t) * (HPET_COUNTER_GPA >> 30),
		  HPET_PD_GPA | PTE_PRESENT_WRITABLE);
	set_entry(ram + HPET_PD_GPA + sizeof(uint64_t) * (HPET_COUNTER_GPA >> 21 & 511),
		  HPET_COUNTER_GPA >> 21 << 21 | PTE_HUGE | PTE_PRESENT_WRITABLE);

	for (size_t i = 0; i < sizeof(exits) / sizeof(exits[0]); i++) {
		if (kind && strcmp(kind, exits[i].kind) != 0)
			continue;

		/* dec r8; jnz start; hlt */
		const uint8_t loop[] = {
			0x49, 0xff, 0xc8, 0x75, (uint8_t)(-5 - exits[i].len), 0xf4
		};

		memcpy(ram + CODE_GPA, exits[i].code, exits[i].len);
		memcpy(ram + CODE_GPA + exits[i].len, loop, sizeof(loop));
		return true;
	}
	return false;
}

/* KVM refuses long mode to a vCPU whose CPUID lacks it. */
static void offer_host_features(int kvm, int vcpu)
{
	union {
		struct kvm_cpuid2 head;
		char room[sizeof(struct kvm_cpuid2) + MAX_LEAVES * sizeof(struct kvm_cpuid_entry2)];
	} cpuid = { .head.nent = MAX_LEAVES };

	TINYVM_IOCTL(kvm, KVM_GET_SUPPORTED_CPUID, &cpuid);
	TINYVM_IOCTL(vcpu, KVM_SET_CPUID2, &cpuid);
}

void tinyvm_reset_vcpu(int kvm, int vm, int vcpu, uint64_t count)
{
	struct kvm_regs regs = {
		.rip = CODE_GPA,
		.rflags = 0x202, /* with IF clear, Bochs keeps the host's interrupts out too */
		.r8 = count,
		.rdi = TINYVM_MMIO_GPA,
		.rsi = TINYVM_UNTOUCHED_GPA,
		.r9 = HPET_COUNTER_GPA,
	};
	struct kvm_segment flat = { .limit = ~0u, .present = 1, .s = 1, .g = 1 };
	struct kvm_sregs sregs;

	(void)vm;
	offer_host_features(kvm, vcpu);
	TINYVM_IOCTL(vcpu, KVM_GET_SREGS, &sregs);
	sregs.cr0 = 0x80050033; /* paging and protection */
	sregs.cr3 = PML4_GPA;
	sregs.cr4 = 0x20;   /* PAE */
	sregs.efer = 0x500; /* long mode, enabled and active */
	sregs.cs = sregs.ds = flat;
	sregs.cs.selector = 8;
	sregs.cs.type = 11;
	sregs.cs.l = 1;
	sregs.ds.selector = 16;
	sregs.ds.type = 3;
	sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
	TINYVM_IOCTL(vcpu, KVM_SET_SREGS, &sregs);
	TINYVM_IOCTL(vcpu, KVM_SET_REGS, &regs);
}

bool tinyvm_guest_done(const struct kvm_run *run)
{
	return run->exit_reason == KVM_EXIT_HLT;
}
