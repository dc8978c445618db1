/* key_names.h - names an interval's key, from the recording's formats or else from our tables. */
#pragma once
#include "base/map.h"
#include "kvm/arch/arch.h"
#include "perfdata/format/header.h"
#include "tracepoint/expression.h"
#include "tracepoint/flag_names.h"

/* The names found in a recording's print formats. All zeroes is an empty set. */
struct ks_key_names {
	struct ks_map by_key;
	struct ks_flag_names printed; /* owns the strings */

	/* The format's expression for a code's name, which also covers unknown sets; or NULL. */
	const struct ks_expression *printed_name;
	struct ks_field set_field, code_field;
};

void ks_key_names_load(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		       const struct ks_header *header);
/* Adds the names from the print format of one of @kind's tracepoints. */
void ks_key_names_add(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		      const struct ks_tracepoint *tracepoint);
void ks_key_names_fini(struct ks_key_names *names);

/* Appends the name of @key, without its flags. @names may be NULL. */
void ks_key_name(const struct ks_key_names *names, const struct ks_kvm_kind *kind, uint64_t key,
		 struct ks_buf *out);
