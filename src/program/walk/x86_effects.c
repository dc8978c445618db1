/* x86_effects.c - the instructions with which compilers make and undo a frame on x86-64. */
#include "program/arch/x86_decode.h"
#include "program/walk/effects.h"

#define REX_W 0x48

static int32_t last_number(const uint8_t *end, size_t size)
{
	return size == 1 ? (int8_t)end[-1] : (int32_t)ks_little_uint(end - 4, 4);
}

static void find_push_or_pop(const uint8_t *at, uint8_t rex, struct ks_effects *out)
{
	if ((at[0] & 0xf8) == 0x50 || at[0] == 0x68 || at[0] == 0x6a || at[0] == 0x9c ||
	    (at[0] == 0xff && (at[1] & 0x38) == 0x30)) {
		out->sp_before = -8;
		out->stores = true;
	} else if ((at[0] & 0xf8) == 0x58 || at[0] == 0x9d || at[0] == 0x8f || at[0] == 0xc9) {
		out->sp_after = 8;
	}
	/* The first is "leave". */
	if (at[0] == 0xc9)
		out->sp = KS_SP_FROM_FP;
	if (at[0] == 0xc9 || (!(rex & 1) && (at[0] == 0x55 || at[0] == 0x5d)))
		out->accessed[0] = KS_FRAME_POINTER;
	if (!(rex & 1) && (at[0] == 0x53 || at[0] == 0x5b))
		out->accessed[0] = KS_SAVED_RBX;
	if (rex & 1 && (at[0] & 0xf4) == 0x54)
		out->accessed[0] = KS_SAVED_R12 + (at[0] & 3);
	if (!(rex & 1) && at[0] == 0x5c)
		out->sp = KS_SP_LOST;
}

/* @at is the opcode of an instruction with REX.W, which ends at @end. */
static void find_arithmetic(const uint8_t *at, const uint8_t *end, uint8_t rex,
			    struct ks_effects *out)
{
	uint8_t opcode = at[0], modrm = at[1], operation = modrm >> 3 & 7;
	bool to_sp_as_operand = !(rex & 1) && (modrm & 0xc7) == 0xc4;
	bool to_sp_as_register = !(rex & 4) && operation == 4;

	if (rex == REX_W &&
	    ((opcode == 0x89 && modrm == 0xe5) || (opcode == 0x8b && modrm == 0xec))) {
		out->sets_fp = true;
	} else if (rex == REX_W &&
		   ((opcode == 0x89 && modrm == 0xec) || (opcode == 0x8b && modrm == 0xe5))) {
		out->sp = KS_SP_FROM_FP;
	} else if ((opcode == 0x81 || opcode == 0x83) && to_sp_as_operand) {
		/* The operations are add, sub and cmp. Any other, such as and, realigns the stack.
		 */
		int64_t number = last_number(end, opcode == 0x83 ? 1 : 4);

		if (operation == 0 || operation == 5)
			out->sp_before = (int32_t)(operation ? -number : number);
		else if (operation != 7)
			out->sp = KS_SP_LOST;
	} else if (rex == REX_W && opcode == 0x8d &&
		   ((modrm == 0x65 || modrm == 0xa5) ||
		    ((modrm == 0x64 || modrm == 0xa4) && at[2] == 0x24))) {
		out->sp = modrm & 1 ? KS_SP_FROM_FP : KS_SP_STAYS;
		out->sp_before = last_number(end, modrm < 0x80 ? 1 : 4);
	} else if (((opcode == 0x01 || opcode == 0x21 || opcode == 0x29 || opcode == 0x89) &&
		    to_sp_as_operand) ||
		   ((opcode == 0x03 || opcode == 0x2b || opcode == 0x8b || opcode == 0x8d) &&
		    to_sp_as_register)) {
		out->sp = KS_SP_LOST;
	}
}

static enum ks_flow flow_of(struct ks_x86_instruction instruction, uint8_t opcode)
{
	switch (instruction.flow) {
	case KS_X86_GOES_ON:
		return KS_FLOW_GOES_ON;
	case KS_X86_CALLS:
		return KS_FLOW_CALLS;
	case KS_X86_BRANCHES:
		return KS_FLOW_BRANCHES;
	case KS_X86_JUMPS:
		if (instruction.operand == KS_X86_TO_ADDRESS)
			return KS_FLOW_JUMPS;
		return instruction.operand == KS_X86_TO_SLOT ? KS_FLOW_RETURNS
							     : KS_FLOW_JUMPS_ANYWHERE;
	default:
		return opcode == 0xc3 ? KS_FLOW_RETURNS : KS_FLOW_STOPS;
	}
}

struct ks_effects ks_x86_effects(struct ks_span code)
{
	struct ks_x86_instruction instruction = ks_x86_decode(code);
	uint8_t bytes[KS_X86_MAX_INSTRUCTION_BYTES + 3] = { 0 };
	const uint8_t *at = memcpy(bytes, code.data, instruction.size);
	struct ks_effects effects = { instruction.size, .distance = instruction.size +
								    (int64_t)instruction.distance };

	if (!instruction.size)
		return effects;
	while (*at == 0x66 || *at == 0x2e || *at == 0x3e || *at == 0xf2 || *at == 0xf3)
		at++;

	uint8_t rex = (*at & 0xf0) == 0x40 ? *at++ : 0;

	effects.flow = flow_of(instruction, at[0]);
	/* These are the forms of nop, and endbr64. */
	effects.is_padding =
		(at[0] == 0x90 && !rex) || (at[0] == 0x0f && (at[1] == 0x1f || at[1] == 0x1e));
	find_push_or_pop(at, rex, &effects);
	if ((rex & REX_W) == REX_W)
		find_arithmetic(at, bytes + instruction.size, rex, &effects);
	return effects;
}
