/* key_names.h - the name of an interval's key: the recording's own, or else ours. */
#pragma once
#include "base/map.h"
#include "kvm/arch/arch.h"
#include "perfdata/format/header.h"
#include "tracepoint/expression.h"
#include "tracepoint/flag_names.h"

/* The names in a recording's print formats. All zeroes is none. */
struct ks_key_names {
	struct ks_map by_key;
	struct ks_flag_names printed; /* holds their text */

	/* What the format prints for a code of any set, be that one unknown to us; or NULL. */
	const struct ks_expression *printed_name;
	struct ks_field set_field, code_field;
};

void ks_key_names_load(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		       const struct ks_header *header);
/* Takes the names that one of @kind's events prints. */
void ks_key_names_add(struct ks_key_names *names, const struct ks_kvm_kind *kind,
		      const struct ks_tracepoint *tracepoint);
void ks_key_names_fini(struct ks_key_names *names);

/* Appends it, without its flags. @names may be NULL. */
void ks_key_name(const struct ks_key_names *names, const struct ks_kvm_kind *kind, uint64_t key,
		 struct ks_buf *out);
