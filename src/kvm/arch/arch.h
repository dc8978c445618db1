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
		/* A renamed field is written "new|old", and an optional one "name|". */
		*fields[KS_RULE_FIELDS];
	/* Turns the values of @fields into actions and a key. If it is NULL, @actions apply. */
	unsigned int (*decode)(const uint64_t *fields, uint64_t *key);
	enum ks_shared_decoder shared; /* the number of @decode, if BPF can run it too */
	unsigned int actions;
	bool is_entry; /* a VM entry; a thread is tracked from its first one */
	bool is_exit;
	bool optional;
};

struct ks_kvm_name {
	uint64_t code;
	const char *name;
};

/* One set of codes, such as the exit reasons of SVM. */
struct ks_kvm_codes {
	const struct ks_kvm_name *names; /* for codes that the recording does not name */
	/* The recording names them in the @nth list for @field in @event's print format. */
	const char *event, *field;
	unsigned int nth;
};

#define KS_CODE_SETS 6

/* One value of --event. The first of each architecture is "vmexit". */
struct ks_kvm_kind {
	const char *name;
	const char *title;		 /* the first column's heading, as in perf */
	const struct ks_kvm_rule *rules; /* ends with a rule that has no event */

	/* Keys are accesses to this space. With KS_SPACE_NONE they are codes from @codes. */
	enum ks_space space;
	struct ks_kvm_codes codes[KS_CODE_SETS];
	/* The exit event's fields that hold the number of the set and the code; or NULL. */
	const char *set_field, *code_field;
	/* Flag bits that qualify a key and are counted apart. The list ends with a NULL name. */
	const struct ks_kvm_name *flags;
	/* Tells whether an exit means that the guest is idle, as HLT or WFI do. May be NULL. */
	bool (*is_halt)(uint64_t key);
};

struct ks_kvm_arch {
	const char *machines[6];	 /* prefixes of `uname -m`; ends with NULL */
	const struct ks_kvm_kind *kinds; /* ends with a NULL name */
	const char *vcpu_field;		 /* in the entry event; NULL if that has no vCPU id */
	const char *ip_field;		 /* in the exit event */
};

extern const struct ks_kvm_arch ks_kvm_x86, ks_kvm_arm64, ks_kvm_riscv, ks_kvm_s390, ks_kvm_powerpc,
	ks_kvm_loongarch;

/* The list ends with NULL. */
extern const struct ks_kvm_arch *const ks_kvm_arches[];

/* @machine is as `uname -m` prints it. */
KS_MUST_CHECK int ks_kvm_arch_find(const char *machine, const struct ks_kvm_arch **out,
				   struct ks_error *err);
KS_MUST_CHECK int ks_kvm_kind_find(const struct ks_kvm_arch *arch, const char *name,
				   const struct ks_kvm_kind **out, struct ks_error *err);

/* Returns the rule for the architecture's VM exit tracepoint. */
const struct ks_kvm_rule *ks_kvm_exit_rule(const struct ks_kvm_arch *arch);

static inline bool ks_kvm_is_halt(const struct ks_kvm_kind *kind, uint64_t key)
{
	return kind->is_halt && kind->is_halt(key);
}

/*
 * Returns log2 of the range size for a kind that is keyed by ranges of RAM, and 0 for any other.
 * @bytes is a power of two, or 0 for the default.
 */
static inline unsigned int ks_kvm_range_bits(const struct ks_kvm_kind *kind, uint64_t bytes)
{
	return kind->space == KS_SPACE_RAM ? (unsigned int)__builtin_ctzll(bytes ?: 2 << 20) : 0;
}

/* Returns NULL if @code is not in @names, which ends with a NULL name and may itself be NULL. */
const char *ks_kvm_name_of(const struct ks_kvm_name *names, uint64_t code);
