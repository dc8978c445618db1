#include "program/cfi.h"

#include <dwarf.h>

/* An interpreter's main loop has a few KiB of instructions. */
#define MAX_INSTRUCTION_BYTES 65536
#define MAX_REMEMBERED 8

/* Compilers write this for Armv9.5, and older elfutils have no name for it. */
#define CFA_AARCH64_NEGATE_RA_STATE_WITH_PC 0x2c

struct row {
	struct ks_unwind_rule rule;
	/* Hand-written code counts on this to outlast an expression for the CFA. */
	int32_t cfa_offset;
};

struct machine {
	const struct ks_fde *fde;
	uint64_t offset; /* in the function, of the row that is being built */
	struct row row, initial, remembered[MAX_REMEMBERED];
	size_t remembered_count;

	struct ks_cursor cur;
	uint64_t cur_offset; /* in the file, of the cursor's first byte */
};

/* No frame is anywhere near 2 GiB, so a larger number shows damage. */
static int32_t narrow(struct machine *machine, uint64_t value)
{
	if ((int64_t)value != (int32_t)value)
		ks_cursor_give_up(&machine->cur);
	return (int32_t)value;
}

static int32_t read_factored(struct machine *machine, bool is_signed)
{
	struct ks_cursor *cur = &machine->cur;
	uint64_t count = is_signed ? (uint64_t)ks_cursor_sleb(cur) : ks_cursor_uleb(cur);

	return narrow(machine, count * (uint64_t)machine->fde->data_factor);
}

static uint8_t read_register(struct machine *machine)
{
	uint64_t number = ks_cursor_uleb(&machine->cur);

	return number < KS_DWARF_REGISTERS ? (uint8_t)number : KS_NO_REGISTER;
}

/* Skips an expression, and returns where it lies. It is read again when it is evaluated. */
static struct ks_location read_expression(struct machine *machine, enum ks_location_kind kind)
{
	struct ks_cursor *cur = &machine->cur;
	int32_t distance =
		narrow(machine, machine->cur_offset + cur->pos - machine->row.rule.origin);

	ks_cursor_bytes(cur, ks_cursor_uleb(cur));
	return (struct ks_location){ (uint8_t)kind, .value = distance };
}

/* Returns the location that an instruction gives to the register @reg. */
static struct ks_location read_location(struct machine *machine, uint8_t opcode, uint8_t reg)
{
	switch (opcode) {
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		return (struct ks_location){
			KS_AT_CFA, .value = read_factored(machine, opcode != DW_CFA_offset_extended)
		};
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		return (struct ks_location){
			KS_IS_CFA, .value = read_factored(machine, opcode != DW_CFA_val_offset)
		};
	case DW_CFA_register:
		return (struct ks_location){ KS_IS_REGISTER, .reg = read_register(machine) };
	case DW_CFA_expression:
		return read_expression(machine, KS_AT_EXPRESSION);
	case DW_CFA_val_expression:
		return read_expression(machine, KS_IS_EXPRESSION);
	case DW_CFA_restore_extended:
		return machine->initial.rule.registers[reg % KS_DWARF_REGISTERS];
	case DW_CFA_undefined:
		return (struct ks_location){ .kind = KS_UNDEFINED };
	case DW_CFA_same_value:
		break;
	default:
		ks_cursor_give_up(&machine->cur);
	}
	return (struct ks_location){ .kind = KS_UNCHANGED };
}

/* Registers with higher numbers are those of the vector unit, which lead to no frame. */
static void set_register(struct machine *machine, uint8_t opcode, uint8_t reg)
{
	struct ks_location location = read_location(machine, opcode, reg);

	if (reg < KS_DWARF_REGISTERS)
		machine->row.rule.registers[reg] = location;
}

static void run_extended(struct machine *machine, uint8_t opcode)
{
	struct ks_cursor *cur = &machine->cur;
	struct ks_location *cfa = &machine->row.rule.cfa;

	if (opcode == DW_CFA_def_cfa || opcode == DW_CFA_def_cfa_sf ||
	    opcode == DW_CFA_def_cfa_register) {
		cfa->kind = KS_IS_REGISTER;
		cfa->reg = read_register(machine);
	}
	switch (opcode) {
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		machine->offset += machine->fde->code_factor *
				   ks_cursor_uint(cur, (size_t)1 << (opcode - DW_CFA_advance_loc1));
		break;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_offset:
		machine->row.cfa_offset = narrow(machine, ks_cursor_uleb(cur));
		break;
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_offset_sf:
		machine->row.cfa_offset = read_factored(machine, true);
		break;
	case DW_CFA_def_cfa_expression:
		*cfa = read_expression(machine, KS_IS_EXPRESSION);
		break;
	case DW_CFA_remember_state:
		if (machine->remembered_count == MAX_REMEMBERED)
			ks_cursor_give_up(cur);
		else
			machine->remembered[machine->remembered_count++] = machine->row;
		break;
	case DW_CFA_restore_state:
		if (machine->remembered_count)
			machine->row = machine->remembered[--machine->remembered_count];
		else
			ks_cursor_give_up(cur);
		break;
	case DW_CFA_GNU_args_size:
		ks_cursor_uleb(cur);
		break;
	case DW_CFA_nop:
	case DW_CFA_def_cfa_register:
	/* Signatures are taken off every return address, so it does not matter which have one. */
	case DW_CFA_AARCH64_negate_ra_state:
	case CFA_AARCH64_NEGATE_RA_STATE_WITH_PC:
		break;
	default:
		set_register(machine, opcode, read_register(machine));
	}
}

/* Runs the instructions in a range of the file, until they have passed @target. */
static bool run(struct machine *machine, struct ks_image *image, uint64_t offset, uint64_t size,
		uint64_t target)
{
	if (size > MAX_INSTRUCTION_BYTES)
		return false;

	KS_AUTO_FREE uint8_t *bytes = ks_calloc(size + 1, 1);

	if (!ks_image_read(image, offset, bytes, size))
		return false;
	machine->cur = ks_cursor_over(bytes, size, KS_HOST_IS_BIG_ENDIAN);
	machine->cur_offset = offset;
	while (ks_cursor_left(&machine->cur) && machine->offset <= target) {
		uint8_t opcode = ks_cursor_u8(&machine->cur), operand = opcode & 0x3f;

		if ((opcode & 0xc0) == DW_CFA_advance_loc)
			machine->offset += machine->fde->code_factor * operand;
		else if ((opcode & 0xc0) == DW_CFA_offset)
			set_register(machine, DW_CFA_offset_extended, operand);
		else if ((opcode & 0xc0) == DW_CFA_restore)
			set_register(machine, DW_CFA_restore_extended, operand);
		else
			run_extended(machine, opcode);
	}
	return !machine->cur.failed;
}

bool ks_cfi_rule(struct ks_image *image, const struct ks_fde *fde, uint64_t offset,
		 struct ks_unwind_rule *out)
{
	struct machine machine = { fde, .offset = fde->start };

	machine.row.rule = (struct ks_unwind_rule){
		.kind = fde->is_signal_frame ? KS_RULE_SIGNAL : KS_RULE_CALL,
		.return_register = (uint8_t)fde->return_register,
		.start = fde->start,
		.end = fde->end,
		.origin = fde->own.offset,
	};
	if (fde->return_register >= KS_DWARF_REGISTERS ||
	    !run(&machine, image, fde->initial.offset, fde->initial.size, offset))
		return false;
	machine.initial = machine.row;
	if (!run(&machine, image, fde->own.offset, fde->own.size, offset))
		return false;
	*out = machine.row.rule;
	if (out->cfa.kind == KS_IS_REGISTER)
		out->cfa.value = machine.row.cfa_offset;
	if (out->registers[out->return_register].kind == KS_UNDEFINED)
		out->kind = KS_RULE_OUTERMOST;
	return out->cfa.kind != KS_UNCHANGED;
}
