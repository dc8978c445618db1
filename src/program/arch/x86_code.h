/* x86_code.h - the few x86-64 instructions that unwinders have to recognise. */
#pragma once
#include "base/bytes.h"

enum ks_call_kind { KS_NO_CALL, KS_DIRECT_CALL, KS_INDIRECT_CALL };

#define KS_X86_CALL_BYTES 8

/* @before ends at a return address. A direct call's target is *distance from that address. */
enum ks_call_kind ks_x86_call_before(const uint8_t before[KS_X86_CALL_BYTES], int32_t *distance);

/*
 * Whether the bytes at @code read as a jump; if so, its target is *distance from @code. Callers
 * try every byte of a function, and so also see jumps that are none.
 */
enum ks_call_kind ks_x86_jump_at(struct ks_span code, int64_t *distance);

/* Whether @code ends with a return, a jump or a trap, and so does not run on into what follows. */
bool ks_x86_ends_flow(struct ks_span code);

/* Returns the offset of the first "mov N(%rsi),%rsp" in @code, or its length if there is none. */
size_t ks_x86_find_stack_switch(struct ks_span code);
