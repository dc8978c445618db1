/*
 * decode.h - decodes the KVM tracepoints of x86 and arm64 into interval keys and actions.
 *
 * The BPF program and the reader of recordings both run this code, so it uses no libc.
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* What a tracepoint does to its thread's open interval. Several actions apply in this order. */
enum ks_interval_action {
	KS_INTERVAL_BEGIN = 1, /* opens an interval with no key, replacing any open one */
	KS_INTERVAL_KEY = 2,   /* gives the open interval its key */
	KS_INTERVAL_END = 4,   /* closes the interval, which counts only if it has a key */
	KS_INTERVAL_DROP = KS_INTERVAL_BEGIN | KS_INTERVAL_END,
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

/* The key of the aligned 2^@bits bytes around @gpa. @gpa may be the key of a smaller range. */
static inline uint64_t ks_range_key(uint64_t gpa, unsigned int bits)
{
	return gpa >> bits << bits | bits;
}

/* ---- Any architecture. A decoder takes its rule's fields, and returns a set of actions. ---- */

/* The "type" field of kvm_mmio. */
enum { KS_MMIO_READ_UNSATISFIED, KS_MMIO_READ, KS_MMIO_WRITE };

/* KVM traces a write before it emulates it, and a read once the value is known. */
static inline unsigned int ks_decode_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1] == KS_MMIO_WRITE);
	if (fields[1] == KS_MMIO_WRITE)
		return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
	return fields[1] == KS_MMIO_READ ? KS_INTERVAL_KEY | KS_INTERVAL_END : 0;
}

static inline unsigned int ks_decode_fault(const uint64_t *fields, uint64_t *key)
{
	*key = ks_range_key(fields[0], KS_MIN_RANGE_BITS);
	return KS_INTERVAL_KEY;
}

/* ---- x86 ---- */

/* The "isa" field of kvm_exit. */
enum { KS_ISA_VMX = 1, KS_ISA_SVM = 2 };
enum { KS_VMX_EPT_VIOLATION = 48, KS_SVM_NPF = 0x400 };

/* VMX has flags above its 16-bit exit reason. Keys shift them clear of SVM's 32-bit codes. */
#define KS_VMX_FLAGS_SHIFT 32

static inline unsigned int ks_decode_x86_exit(const uint64_t *fields, uint64_t *key)
{
	uint64_t flags = fields[1] == KS_ISA_VMX ? fields[0] & 0xffff0000 : 0;

	*key = flags << KS_VMX_FLAGS_SHIFT |
	       ks_code_key((unsigned int)fields[1], (uint32_t)(fields[0] ^ flags));
	return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
}

/* Without EPT or NPT kvm_page_fault reports a guest virtual address, so such faults are dropped. */
static inline unsigned int ks_decode_x86_fault_exit(const uint64_t *fields, uint64_t *key)
{
	bool is_second_level = fields[1] == KS_ISA_VMX ? (uint16_t)fields[0] == KS_VMX_EPT_VIOLATION
						       : fields[0] == KS_SVM_NPF;

	*key = 0;
	return is_second_level ? KS_INTERVAL_BEGIN : KS_INTERVAL_DROP;
}

static inline unsigned int ks_decode_access(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], fields[1]);
	return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
}

static inline unsigned int ks_decode_cpuid(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], false);
	return KS_INTERVAL_KEY;
}

/* A write to an ioeventfd that needs no decoding, such as a virtio doorbell under VMX. */
static inline unsigned int ks_decode_fast_mmio(const uint64_t *fields, uint64_t *key)
{
	*key = ks_access_key(fields[0], true);
	return KS_INTERVAL_KEY;
}

/* ---- arm64 ---- */

enum { KS_ARM64_EXCEPTIONS, KS_ARM64_CLASSES };
enum { KS_ARM64_WFX = 1, KS_ARM64_TRAP = 2 }; /* an ESR class; an exception type */

#define KS_ARM64_FLAG_WFE KS_KEY_FLAG(0)

/* Packs the encoding of a system register into an address. */
#define KS_SYSREG(op0, op1, crn, crm, op2)                                                         \
	((op0) << 14 | (op1) << 11 | (crn) << 7 | (crm) << 3 | (op2))

/* The fields are "ret" and "esr_ec". The top bit of "ret" only marks a pending SError. */
static inline unsigned int ks_decode_arm64_exit(const uint64_t *fields, uint64_t *key)
{
	uint32_t ret = fields[0] & INT32_MAX;

	*key = ret == KS_ARM64_TRAP ? ks_code_key(KS_ARM64_CLASSES, (uint32_t)fields[1])
				    : ks_code_key(KS_ARM64_EXCEPTIONS, ret);
	return KS_INTERVAL_BEGIN | KS_INTERVAL_KEY;
}

/* WFI idles and WFE spins on a lock, but they share an ESR class, so WFE gets a flag. */
static inline unsigned int ks_decode_wfx(const uint64_t *fields, uint64_t *key)
{
	*key = ks_code_key(KS_ARM64_CLASSES, KS_ARM64_WFX) | KS_ARM64_FLAG_WFE;
	return fields[0] ? KS_INTERVAL_KEY : 0;
}

/* From its top down, the ISS holds Op0, Op2, Op1, CRn, Rt, CRm, and a bit that is 1 for a read. */
static inline unsigned int ks_decode_sysreg(const uint64_t *fields, uint64_t *key)
{
	uint64_t iss = fields[0];

	*key = ks_access_key(KS_SYSREG(iss >> 20 & 3, iss >> 14 & 7, iss >> 10 & 15, iss >> 1 & 15,
				       iss >> 17 & 7),
			     !(iss & 1));
	return KS_INTERVAL_KEY;
}

/* ---- BPF has no function pointers, so it selects a decoder by number. ---- */

/* clang-format off */
#define KS_SHARED_DECODERS(X) \
	X(mmio) X(fault) X(x86_exit) X(x86_fault_exit) X(access) X(cpuid) X(fast_mmio) \
	X(arm64_exit) X(wfx) X(sysreg)
#define KS_SHARED_DECODER_NUMBER(name) KS_SHARED_##name,

enum ks_shared_decoder { KS_NOT_SHARED, KS_SHARED_DECODERS(KS_SHARED_DECODER_NUMBER) };
/* clang-format on */
