/* print_format.h - prints a tracepoint's fields as the kernel would, by its print format. */
#pragma once
#include "tracepoint/tracepoint.h"

struct ks_print_format;

/* Appends the name of a kernel address, for %pS; or returns false. */
struct ks_address_namer {
	bool (*name)(void *context, uint64_t address, bool with_offset, struct ks_buf *out);
	void *context;
};

/* The result lives in @arena. @long_size is that of the recorded kernel; 0 stands for 8. */
const struct ks_print_format *ks_print_format_new(const struct ks_tracepoint *tracepoint,
						  uint8_t long_size, struct ks_arena *arena);

/*
 * Appends untrusted text. Where the format needs more than a recording holds, the fields are listed
 * as NAME=VALUE.
 */
void ks_print_format_apply(const struct ks_print_format *format, struct ks_span raw,
			   const struct ks_address_namer *namer, struct ks_buf *out);
