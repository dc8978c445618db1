/*
 * flag_names.h - the names that a tracepoint's print format gives to a field's bits or values. They
 * change from one kernel release to the next, so only the recording can say what they mean.
 */
#pragma once
#include "base/buf.h"
#include "tracepoint/tracepoint.h"

struct ks_flag_name {
	uint64_t mask; /* or value */
	const char *name;
};

/* All zeroes is an empty list. */
struct ks_flag_names {
	KS_VEC(struct ks_flag_name) list; /* in the format's order: combinations come first */
	struct ks_arena arena;
};

void ks_flag_names_fini(struct ks_flag_names *names);

/* Adds the entries of __print_flags(REC->FIELD, ...), except those whose mask is no constant. */
void ks_flag_names_parse(struct ks_flag_names *names, const char *print_format, const char *field);

/* Adds the entries of the @nth __print_symbolic(), counted from 0, that names REC->FIELD. */
void ks_value_names_parse(struct ks_flag_names *names, const char *print_format, const char *field,
			  unsigned int nth);

/* Appends "A|B" as the kernel would print @value, and returns the buffer's text. */
char *ks_flag_names_format(const struct ks_flag_names *names, uint64_t value, struct ks_buf *out);
