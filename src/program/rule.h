/*
 * rule.h - how to get from the registers at one instruction to those of its caller. Every way of
 * unwinding yields such a rule, in the terms of DWARF: the CFA is the caller's stack pointer.
 */
#pragma once
#include "program/abi.h"

enum ks_location_kind {
	KS_UNCHANGED,
	KS_UNDEFINED,
	KS_AT_CFA,	   /* is saved at the CFA plus @value */
	KS_IS_CFA,	   /* equals the CFA plus @value */
	KS_IS_REGISTER,	   /* equals the register @reg plus @value */
	KS_AT_EXPRESSION,  /* is saved where the expression at the offset @origin + @value says */
	KS_IS_EXPRESSION,  /* equals what that expression yields */
	KS_PAST_GO_SWITCH, /* is a CFA on a goroutine's stack, which ks_go_find_cfa() works out */
};

struct ks_location {
	uint8_t kind, reg;
	int32_t value;
};

enum ks_rule_kind {
	KS_RULE_NONE,
	KS_RULE_OUTERMOST,     /* the thread began here, so there is no caller */
	KS_RULE_CALL,	       /* from the program's own tables, or from its code */
	KS_RULE_SIGNAL,	       /* the next frame was interrupted, and may be on another stack */
	KS_RULE_FRAME_POINTER, /* is only assumed, so its result has to follow a call */
	KS_RULE_STACK_SWITCH,  /* by the frame pointer too, to a caller on another stack */
};

struct ks_unwind_rule {
	enum ks_rule_kind kind;
	uint8_t return_register;
	bool is_from_code;   /* no table vouches for it, so its result has to follow a call */
	uint64_t start, end; /* the offsets of the function; 0 where unknown */
	uint64_t origin;
	struct ks_location cfa, registers[KS_DWARF_REGISTERS];
};

/* The frame pointer points to the caller's, and the return address follows that. */
static inline struct ks_unwind_rule ks_frame_pointer_rule(const struct ks_abi *abi)
{
	struct ks_unwind_rule rule = { KS_RULE_FRAME_POINTER, abi->ip,
				       .cfa = { KS_IS_REGISTER, abi->fp, 16 } };

	for (size_t i = 0; i < KS_DWARF_REGISTERS; i++)
		rule.registers[i].kind = KS_UNDEFINED;
	rule.registers[abi->fp] = (struct ks_location){ KS_AT_CFA, .value = -16 };
	rule.registers[abi->ip] = (struct ks_location){ KS_AT_CFA, .value = -8 };
	/* With a link register, that pair may lie anywhere in the frame, and tells nothing of sp.
	 */
	if (abi->link == KS_NO_REGISTER)
		rule.registers[abi->sp].kind = KS_UNCHANGED;
	return rule;
}
