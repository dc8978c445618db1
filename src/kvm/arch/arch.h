/*
 * arch.h - what each architecture's KVM tracepoints mean. The architecture is always that of the
 * recording, never that of the machine which reads it.
 */
#pragma once
#include "base/error.h"
#include "kvm/arch/access.h"

#define KS_RULE_FIELDS 3

struct ks_kvm_rule {
	const char *system, *event;
	const char
		*fields[KS_RULE_FIELDS]; /* "new|old" if it was renamed; "name|" if it may lack */
	/* Gets those fields, and returns steps. NULL: the steps are @steps. */
	unsigned int (*step)(const uint64_t *fields, uint64_t *key);
	enum ks_shared_step shared; /* which one @step is, if BPF can take it too */
	unsigned int steps;
	bool is_entry; /* into the guest. A thread counts from its first one */
	bool is_exit;
	bool optional;
};

struct ks_kvm_name {
	uint64_t code;
	const char *name;
};

/* Codes of one sort, such as the exit reasons of SVM. */
struct ks_kvm_codes {
	const struct ks_kvm_name *names; /* ours, for those that the recording does not name */
	/*
	 * The recording's: the print format of @event has lists for @field, and
	 * this is the @nth.
	 */
	const char *event, *field;
	unsigned int nth;
};

#define KS_CODE_SETS 6

/* One value of --event. The first of each architecture is "vmexit". */
struct ks_kvm_kind {
	const char *name;
	const char *title;		 /* of the first column, as perf has it */
	const struct ks_kvm_rule *rules; /* up to one with no event */

	/* Its keys are accesses to this space; with KS_SPACE_NONE they are codes. */
	enum ks_space space;
	struct ks_kvm_codes codes[KS_CODE_SETS];
	/* The field of the exit event whose value is the set, and the one with the code; or NULL.
	 */
	const char *set_field, *code_field;
	/* Bits of a key that qualify it, and are counted apart; up to one with no name. */
	const struct ks_kvm_name *flags;
	/* Whether the guest had nothing to do: HLT, WFI and the like. May be NULL. */
	bool (*is_halt)(uint64_t key);
};

struct ks_kvm_arch {
	const char *const *machines;	 /* how `uname -m` begins there; up to NULL */
	const struct ks_kvm_kind *kinds; /* up to one with no name */
	const char *vcpu_field;		 /* of an entry; NULL if only the thread tells the vCPU */
	const char *ip_field;		 /* of an exit */
};

extern const struct ks_kvm_arch ks_kvm_x86, ks_kvm_arm64, ks_kvm_riscv, ks_kvm_s390, ks_kvm_powerpc,
	ks_kvm_loongarch;

/* Up to NULL. */
extern const struct ks_kvm_arch *const ks_kvm_arches[];

/* @machine is as `uname -m` prints it. */
KS_MUST_CHECK int ks_kvm_arch_find(const char *machine, const struct ks_kvm_arch **out,
				   struct ks_error *err);
KS_MUST_CHECK int ks_kvm_kind_find(const struct ks_kvm_arch *arch, const char *name,
				   const struct ks_kvm_kind **out, struct ks_error *err);

/* The rule of "vmexit" that leaves the guest. */
const struct ks_kvm_rule *ks_kvm_exit_rule(const struct ks_kvm_arch *arch);

static inline bool ks_kvm_is_halt(const struct ks_kvm_kind *kind, uint64_t key)
{
	return kind->is_halt && kind->is_halt(key);
}

/*
 * How wide the keys of @kind are made, if they are ranges; else 0.
 * @bytes is a power of two, or 0.
 */
static inline unsigned int ks_kvm_range_bits(const struct ks_kvm_kind *kind, uint64_t bytes)
{
	return kind->space == KS_SPACE_RAM ? (unsigned int)__builtin_ctzll(bytes ?: 2 << 20) : 0;
}

/* @names ends with one that has no name, and may be NULL. NULL if @code is not among them. */
const char *ks_kvm_name_of(const struct ks_kvm_name *names, uint64_t code);
