/* x86_decode.h - the length of an x86-64 instruction, and where control goes from it. */
#pragma once
#include "base/bytes.h"

#define KS_X86_MAX_INSTRUCTION_BYTES 15

struct ks_x86_instruction {
	uint8_t size; /* 0 if the bytes are no instruction, or end too soon */
	enum ks_x86_flow {
		KS_X86_GOES_ON,
		KS_X86_STOPS, /* a return or a trap */
		KS_X86_CALLS,
		KS_X86_JUMPS,
		KS_X86_BRANCHES,
	} flow;

	/* The rest tells where the last three lead. A distance is from the instruction's end. */
	enum ks_x86_operand {
		KS_X86_TO_ADDRESS,  /* to @distance */
		KS_X86_TO_SLOT,	    /* to where the word at @distance points */
		KS_X86_TO_REGISTER, /* to where @reg points, which is a DWARF number */
		KS_X86_TO_POINTER,  /* to where some other word points */
	} operand;
	uint8_t reg;
	int32_t distance;
};

struct ks_x86_instruction ks_x86_decode(struct ks_span code);

/* The 32-bit numbers in an instruction, which are how x86-64 code names a variable. */
struct ks_x86_constants {
	uint8_t size; /* of the instruction, as above */
	bool has_immediate, has_displacement;
	bool is_from_ip, is_in_gs; /* these tell what the displacement counts from */
	bool is_address_only;	   /* "lea" */
	bool is_byte_store;	   /* "movb" of a constant */
	int32_t immediate, displacement;
};

struct ks_x86_constants ks_x86_decode_constants(struct ks_span code);
