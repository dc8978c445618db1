/* binding.h - finds an architecture's tracepoints and fields in a recording's own formats. */
#pragma once
#include "kvm/arch/arch.h"
#include "perfdata/format/header.h"

/* Finds the architecture by the header's name for it, or else by the fields of its exit event. */
KS_MUST_CHECK int ks_kvm_arch_of(const struct ks_header *header, const struct ks_kvm_arch **out,
				 struct ks_error *err);

struct ks_rule_fields {
	struct ks_field list[KS_RULE_FIELDS];
	size_t count;
};

/* Returns NULL, or the name of a field that @tracepoint lacks. */
const char *ks_rule_fields_find(struct ks_rule_fields *fields, const struct ks_kvm_rule *rule,
				const struct ks_tracepoint *tracepoint);

/* Reads the values that the rule's decoder takes. No decoder takes more than two. */
static inline void ks_rule_fields_read(const struct ks_rule_fields *fields, struct ks_span raw,
				       uint64_t values[2])
{
	values[0] = ks_field_u64(&fields->list[0], raw);
	if (fields->count > 1)
		values[1] = ks_field_u64(&fields->list[1], raw);
}

/* Whether samples of @attr are the host's, and have a thread, a time and their fields. */
bool ks_attr_suits_rules(const struct ks_attr *attr);

/* The exit event and its field for the guest's instruction pointer. All zeroes if there is none. */
struct ks_exit_ip {
	const struct ks_attr *attr;
	struct ks_field field;
};

struct ks_exit_ip ks_exit_ip_find(const struct ks_header *header);

/* The attr of every sample that ks_guest_sample() makes. */
extern const struct ks_attr ks_exit_place_attr;

/* Makes up a sample at an exit's guest address, so that it can be resolved like a real one. */
struct ks_event ks_guest_sample(int32_t pid, int32_t tid, uint64_t time_ns, uint64_t ip);
