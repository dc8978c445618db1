/*
 * expression.c - compilers and hand-written code use few operations, for the PLT, for signal frames
 * and for stacks that are realigned. None of them branches, so every expression ends.
 */
#include "program/expression.h"

#include <dwarf.h>

#include "program/eh_frame.h"

#define MAX_BYTES 128
#define MAX_DEPTH 16

struct machine {
	struct ks_cursor cur; /* fails for any fault */
	uint64_t stack[MAX_DEPTH];
	size_t depth;
};

static void push(struct machine *machine, uint64_t value)
{
	if (machine->depth < MAX_DEPTH)
		machine->stack[machine->depth++] = value;
	else
		ks_cursor_give_up(&machine->cur);
}

static uint64_t pop(struct machine *machine)
{
	if (machine->depth)
		return machine->stack[--machine->depth];
	ks_cursor_give_up(&machine->cur);
	return 0;
}

static uint64_t combine(struct machine *machine, uint8_t opcode)
{
	uint64_t right = pop(machine), left = pop(machine);

	switch (opcode) {
	case DW_OP_plus:
		return left + right;
	case DW_OP_minus:
		return left - right;
	case DW_OP_mul:
		return left * right;
	case DW_OP_and:
		return left & right;
	case DW_OP_or:
		return left | right;
	case DW_OP_shl:
		return right < 64 ? left << right : 0;
	case DW_OP_shr:
		return right < 64 ? left >> right : 0;
	case DW_OP_ge:
		return (int64_t)left >= (int64_t)right;
	case DW_OP_lt:
		return (int64_t)left < (int64_t)right;
	default:
		ks_cursor_give_up(&machine->cur);
		return 0;
	}
}

/* Runs one operation, and returns the value that it pushes. */
static uint64_t run(struct machine *machine, uint8_t opcode, const struct ks_process_view *process,
		    const struct ks_registers *registers)
{
	struct ks_cursor *cur = &machine->cur;
	uint64_t value = 0;

	if (opcode >= DW_OP_lit0 && opcode <= DW_OP_lit31)
		return opcode - (uint64_t)DW_OP_lit0;
	if (opcode >= DW_OP_breg0 && opcode <= DW_OP_breg31) {
		if (!ks_register_get(registers, opcode - (unsigned int)DW_OP_breg0, &value))
			ks_cursor_give_up(cur);
		return value + (uint64_t)ks_cursor_sleb(cur);
	}
	/* These come in pairs, unsigned and signed, of 1, 2, 4 and 8 bytes. */
	if (opcode >= DW_OP_const1u && opcode <= DW_OP_const8s) {
		size_t size = (size_t)1 << (opcode - DW_OP_const1u) / 2;

		return opcode & 1 ? (uint64_t)ks_cursor_signed(cur, size)
				  : ks_cursor_uint(cur, size);
	}
	switch (opcode) {
	case DW_OP_constu:
		return ks_cursor_uleb(cur);
	case DW_OP_consts:
		return (uint64_t)ks_cursor_sleb(cur);
	case DW_OP_plus_uconst:
		value = pop(machine);
		return value + ks_cursor_uleb(cur);
	case DW_OP_dup:
		push(machine, value = pop(machine));
		return value;
	case DW_OP_deref:
		if (!ks_process_word(process, pop(machine), &value))
			ks_cursor_give_up(cur);
		return value;
	default:
		return combine(machine, opcode);
	}
}

bool ks_dwarf_evaluate(struct ks_image *image, uint64_t offset,
		       const struct ks_process_view *process, const struct ks_registers *registers,
		       const uint64_t *cfa, uint64_t *out)
{
	uint8_t size, bytes[MAX_BYTES];

	if (!ks_image_read(image, offset, &size, 1) || size >= MAX_BYTES ||
	    !ks_image_read(image, offset + 1, bytes, size))
		return false;

	struct machine machine = { .cur = ks_cursor_over(bytes, size, KS_HOST_IS_BIG_ENDIAN) };

	if (cfa)
		push(&machine, *cfa);
	while (ks_cursor_left(&machine.cur)) {
		uint8_t opcode = ks_cursor_u8(&machine.cur);

		if (opcode == DW_OP_drop)
			pop(&machine);
		else
			push(&machine, run(&machine, opcode, process, registers));
	}
	*out = pop(&machine);
	return !machine.cur.failed;
}
