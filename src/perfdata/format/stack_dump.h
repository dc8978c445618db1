/* stack_dump.h - the user registers and stack bytes that --call-graph dwarf puts in a sample. */
#pragma once
#include "base/buf.h"
#include "perfdata/format/event.h"

#define KS_SAMPLE_STACK_DUMP (PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER)
/* The size of a dump is a multiple of 8, and that of a record has 16 bits. */
#define KS_MAX_DUMP_BYTES 65528
#define KS_DEFAULT_DUMP_BYTES 8192

struct ks_stack_dump {
	struct ks_span fields;	  /* both fields, as they stand in the record */
	uint64_t abi;		  /* PERF_SAMPLE_REGS_ABI_NONE in a thread of the kernel */
	struct ks_span registers; /* a u64 for each bit of the attr's sample_regs_user */
	struct ks_span stack;	  /* what could be copied, from the stack pointer up */
};

static inline bool ks_attr_dumps_stacks(const struct ks_attr *attr)
{
	return (attr->perf.sample_type & KS_SAMPLE_STACK_DUMP) == KS_SAMPLE_STACK_DUMP;
}

/* The sample's event must dump stacks. Returns false if the record is too short. */
bool ks_stack_dump_decode(const struct ks_event *sample, struct ks_stack_dump *out);

/*
 * Shortens the dumps in @records, which come from this kernel, to the bytes that were copied. A
 * guest's sample loses its dump and registers, since they are those of the VMM.
 */
void ks_stack_dumps_trim(struct ks_buf *records, const struct ks_attrs *attrs);
