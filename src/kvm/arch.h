/*
 * arch.h - what each architecture's KVM tracepoints mean. The architecture is always that of the
 * recording, never that of the machine which reads it.
 */
#pragma once
#include "base/buf.h"
#include "base/error.h"

#define KS_RULE_FIELDS 3

/* What one tracepoint does to its thread's open interval. Several may be set; they act in turn. */
enum ks_step {
	KS_STEP_BEGIN = 1, /* opens an interval with no key, in place of any that is open */
	KS_STEP_KEY = 2,   /* gives the open interval its key */
	KS_STEP_END = 4,   /* closes it; it counts if it has a key */
};

struct ks_kvm_rule {
	const char *system, *event;
	const char *fields[KS_RULE_FIELDS];
	/* Gets those fields, and returns steps. NULL: the steps are @steps. */
	unsigned int (*step)(const uint64_t *fields, uint64_t *key);
	unsigned int steps;
	bool is_entry; /* into the guest. A thread counts from its first one */
	bool optional;
};

struct ks_kvm_name {
	uint64_t code;
	const char *name;
};

/* One value of --event. */
struct ks_kvm_kind {
	const char *name;
	const char *title;		 /* of the first column, as perf has it */
	const struct ks_kvm_rule *rules; /* up to one with no event */
	void (*name_key)(uint64_t key, struct ks_buf *out);
	/* Bits of a key that qualify it, and are counted apart; up to one with no name. */
	const struct ks_kvm_name *flags;
};

struct ks_kvm_arch {
	const char *const *machines;	 /* how `uname -m` begins there; up to NULL */
	const struct ks_kvm_kind *kinds; /* up to one with no name */
};

extern const struct ks_kvm_arch ks_kvm_x86;

/* @machine is as `uname -m` prints it. */
KS_MUST_CHECK int ks_kvm_arch_find(const char *machine, const struct ks_kvm_arch **out,
				   struct ks_error *err);
KS_MUST_CHECK int ks_kvm_kind_find(const struct ks_kvm_arch *arch, const char *name,
				   const struct ks_kvm_kind **out, struct ks_error *err);

/* @names ends with one that has no name. NULL if @code is not among them. */
const char *ks_kvm_name_of(const struct ks_kvm_name *names, uint64_t code);
