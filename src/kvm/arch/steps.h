/*
 * steps.h - the keys of intervals, and the steps that x86's and arm64's events take.
 *
 * The BPF program and the reader of recordings both run this code, so it needs no libc.
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* What one tracepoint does to its thread's open interval. Several may be set; they act in turn. */
enum ks_interval_step {
	KS_STEP_BEGIN = 1, /* opens an interval with no key, in place of any that is open */
	KS_STEP_KEY = 2,   /* gives the open interval its key */
	KS_STEP_END = 4,   /* closes it; it counts if it has a key */
	KS_STEP_DROP = KS_STEP_BEGIN | KS_STEP_END,
};

/* ---- Keys ---- */

/* The key of @code in a kind's codes[@set]. Bits from KS_KEY_FLAG(0) up are free for flags. */
static inline uint64_t ks_code_key(unsigned int set, uint32_t code)
{
	return (uint64_t)(set & 0xff) << 32 | code;
}

#define KS_KEY_FLAG(bit) (UINT64_C(1) << (40 + (bit)))

static inline uint64_t ks_access_key(uint64_t address, bool write)
{
	return address << 1 | write;
}

#define KS_MIN_RANGE_BITS 12

/* The aligned range of 2^@bits bytes around @gpa, which may be the key of a smaller range. */
static inline uint64_t ks_range_key(uint64_t gpa, unsigned int bits)
{
	return gpa >> bits << bits | bits;
}

/* ---- Any architecture. A step gets its rule's fields, and returns enum ks_interval_step. ---- */

/* The "type" field of kvm_mmio. */
enum { KS_MMIO_READ_UNSATISFIED, KS_MMIO_READ, KS_MMIO_WRITE };

/* A write is traced before it is carried out, and a read once its value is there. */
static inline unsigned int ks_step_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1] == KS_MMIO_WRITE);
	if (fields[1] == KS_MMIO_WRITE)
		return KS_STEP_BEGIN | KS_STEP_KEY;
	return fields[1] == KS_MMIO_READ ? KS_STEP_KEY | KS_STEP_END : 0;
}

static inline unsigned int ks_step_fault(const uint64_t *fields, uint64_t *key)
{
	*key = ks_range_key(fields[0], KS_MIN_RANGE_BITS);
	return KS_STEP_KEY;
}

/* ---- x86 ---- */

/* The "isa" field of kvm_exit. */
enum { KS_ISA_VMX = 1, KS_ISA_SVM = 2 };
enum { KS_VMX_EPT_VIOLATION = 48, KS_SVM_NPF = 0x400 };

/* VMX keeps flags above the 16 bits of its reason. In a key they stand apart from all SVM codes. */
#define KS_VMX_FLAGS_SHIFT 32

static inline unsigned int ks_step_x86_exit(const uint64_t *fields, uint64_t *key)
{
	uint64_t flags = fields[1] == KS_ISA_VMX ? fields[0] & 0xffff0000 : 0;

	*key = flags << KS_VMX_FLAGS_SHIFT |
	       ks_code_key((unsigned int)fields[1], (uint32_t)(fields[0] ^ flags));
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

/* Without a second level of paging, kvm_page_fault has the guest's virtual address. */
static inline unsigned int ks_step_x86_fault_exit(const uint64_t *fields, uint64_t *key)
{
	bool is_second_level = fields[1] == KS_ISA_VMX ? (uint16_t)fields[0] == KS_VMX_EPT_VIOLATION
						       : fields[0] == KS_SVM_NPF;

	*key = 0;
	return is_second_level ? KS_STEP_BEGIN : KS_STEP_DROP;
}

static inline unsigned int ks_step_access(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1]);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

static inline unsigned int ks_step_cpuid(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], false);
	return KS_STEP_KEY;
}

/* A write to an ioeventfd that needs no decoding, such as a virtio doorbell under VMX. */
static inline unsigned int ks_step_fast_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], true);
	return KS_STEP_KEY;
}

/* ---- arm64 ---- */

enum { KS_ARM64_EXCEPTIONS, KS_ARM64_CLASSES };
enum { KS_ARM64_WFX = 1, KS_ARM64_TRAP = 2 }; /* a class, and an exception */

#define KS_ARM64_FLAG_WFE KS_KEY_FLAG(0)

/* The address of a system register. */
#define KS_SYSREG(op0, op1, crn, crm, op2)                                                         \
	((op0) << 14 | (op1) << 11 | (crn) << 7 | (crm) << 3 | (op2))

/* From the fields "ret" and "esr_ec". The top bit of the first only marks an SError. */
static inline unsigned int ks_step_arm64_exit(const uint64_t *fields, uint64_t *key)
{
	uint32_t ret = fields[0] & INT32_MAX;

	*key = ret == KS_ARM64_TRAP ? ks_code_key(KS_ARM64_CLASSES, (uint32_t)fields[1])
				    : ks_code_key(KS_ARM64_EXCEPTIONS, ret);
	return KS_STEP_BEGIN | KS_STEP_KEY;
}

/* WFI idles and WFE spins on a lock, yet they share a class. */
static inline unsigned int ks_step_wfx(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(KS_ARM64_CLASSES, KS_ARM64_WFX) | KS_ARM64_FLAG_WFE;
	return fields[0] ? KS_STEP_KEY : 0;
}

/* The syndrome has Op0, Op2, Op1, CRn, a general register, CRm, and 1 for a read. */
static inline unsigned int ks_step_sysreg(const uint64_t *fields, uint64_t *key)
{
	uint64_t iss = fields[0];

	*key = ks_access_key(KS_SYSREG(iss >> 20 & 3, iss >> 14 & 7, iss >> 10 & 15, iss >> 1 & 15,
				       iss >> 17 & 7),
			     !(iss & 1));
	return KS_STEP_KEY;
}

/* ---- By number, since BPF has no function pointers ---- */

/* clang-format off */
#define KS_SHARED_STEPS(X) \
	X(mmio) X(fault) X(x86_exit) X(x86_fault_exit) X(access) X(cpuid) X(fast_mmio) \
	X(arm64_exit) X(wfx) X(sysreg)
#define KS_SHARED_STEP_NUMBER(name) KS_SHARED_##name,

enum ks_shared_step { KS_NOT_SHARED, KS_SHARED_STEPS(KS_SHARED_STEP_NUMBER) };
/* clang-format on */
