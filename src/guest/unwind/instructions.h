/* instructions.h - the little that unwinding has to know of machine code. */
#pragma once
#include "base/bytes.h"

/*
 * Where @code plainly leads to a return, or is a function's start, and has no frame of its own:
 * how many bytes above sp its return address lies. Else -1.
 */
int ks_x86_return_slot(struct ks_span code);

/* Whether @code plainly leads to a return, with the link register as it is. */
bool ks_arm64_returns_at_once(struct ks_span code);

enum ks_call_kind { KS_NO_CALL, KS_DIRECT_CALL, KS_INDIRECT_CALL };

#define KS_X86_CALL_BYTES 8

/* @before ends at a return address. A direct call's target is *distance from that address. */
enum ks_call_kind ks_x86_call_before(const uint8_t before[KS_X86_CALL_BYTES], int32_t *distance);
bool ks_arm64_is_call(uint32_t instruction);

/*
 * Whether the bytes at @code read as a jump; if so, its target is *distance from @code. Callers
 * try every byte of a function, and so also see jumps that are none.
 */
enum ks_call_kind ks_x86_jump_at(struct ks_span code, int64_t *distance);

/* Whether @code ends with a return, a jump or a trap, and so does not run on into what follows. */
bool ks_x86_ends_flow(struct ks_span code);

/* How far into @code the first "mov N(%rsi),%rsp" begins; its length if there is none. */
size_t ks_x86_find_stack_switch(struct ks_span code);
