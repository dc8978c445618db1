#include "program/arch/x86_decode.h"

#include "program/abi.h"

/*
 * What follows each opcode, sixteen to a string:
 *   .  nothing          m  a ModRM operand      p  it is a prefix        x  it is invalid
 *   b  one byte         B  ModRM and a byte     V  it begins VEX or EVEX
 *   z  two or four      Z  ModRM and those      2, 3  it escapes to a longer opcode
 *   w  two bytes        e  three bytes          d  four bytes            o  an address
 *   v  two, four or eight                       t, T  as m, but as B and Z for "test"
 */
static const char one_byte_forms[] = "mmmmbzxxmmmmbzx2"
				     "mmmmbzxxmmmmbzxx"
				     "mmmmbzpxmmmmbzpx"
				     "mmmmbzpxmmmmbzpx"
				     "pppppppppppppppp"
				     "................"
				     "xxVmppppzZbB...."
				     "bbbbbbbbbbbbbbbb"
				     "BZxBmmmmmmmmmmmm"
				     "..........x....."
				     "oooo....bz......"
				     "bbbbbbbbvvvvvvvv"
				     "BBw.VVBZe.w..bx."
				     "mmmmxxx.mmmmmmmm"
				     "bbbbbbbbddxb...."
				     "p.pp..tT......mm";
static const char two_byte_forms[] = "mmmmx.....x.xm.B"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmxxxxmmmmmmmm"
				     "......x.3x3xxxxx"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "BBBBmmm.mmmmmmmm"
				     "dddddddddddddddd"
				     "mmmmmmmmmmmmmmmm"
				     "...mBmmm...mBmmm"
				     "mmmmmmmmmmBmmmmm"
				     "mmBmBBBm........"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm"
				     "mmmmmmmmmmmmmmmm";

#define REX_B 1
#define REX_W 8
#define TWO_BYTES 0x0f00

struct x86_parts {
	const uint8_t *at, *long_displacement;
	bool has_short_operand, has_short_address, is_in_gs;
	char form;
	uint8_t rex, modrm;
	unsigned int opcode;
};

static void read_prefixes(struct x86_parts *parts, const uint8_t *end)
{
	for (; parts->at < end && one_byte_forms[*parts->at] == 'p'; parts->at++) {
		parts->has_short_operand |= *parts->at == 0x66;
		parts->has_short_address |= *parts->at == 0x67;
		parts->is_in_gs |= *parts->at == 0x65;
		parts->rex = (*parts->at & 0xf0) == 0x40 ? *parts->at : 0;
	}
}

/* Returns the form of what follows the opcode. */
static char read_opcode(struct x86_parts *parts)
{
	uint8_t first = *parts->at++;
	char form = one_byte_forms[parts->opcode = first];

	if (form == '2') {
		uint8_t second = *parts->at++;

		parts->opcode = TWO_BYTES | second;
		if (two_byte_forms[second] != '3')
			return two_byte_forms[second];
		parts->at++;
		return second == 0x3a ? 'B' : 'm';
	}
	if (form != 'V')
		return form;

	unsigned int map = first == 0xc5 ? 1 : *parts->at & 7;

	parts->at += first == 0xc5 ? 2 : first == 0xc4 ? 3 : 4;
	form = (char)(map == 1 ? two_byte_forms[parts->at[-1]] : map == 3 ? 'B' : 'm');
	return (char)(form == 'B' || (map == 1 && parts->at[-1] == 0x77) ? form : 'm');
}

static void read_modrm(struct x86_parts *parts)
{
	parts->modrm = *parts->at++;

	unsigned int mode = parts->modrm >> 6, base = parts->modrm & 7;

	if (mode != 3 && base == 4)
		base = *parts->at++ & 7;
	if (mode == 2 || (!mode && base == 5))
		parts->long_displacement = parts->at;
	parts->at += mode == 1 ? 1 : parts->long_displacement ? 4 : 0;
}

static size_t immediate_bytes(const struct x86_parts *parts, char form)
{
	size_t full = parts->has_short_operand && !(parts->rex & REX_W) ? 2 : 4;
	bool is_test = (parts->modrm >> 3 & 7) < 2;

	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'd':
		return 4;
	case 'z':
	case 'Z':
		return full;
	case 'v':
		return parts->rex & REX_W ? 8 : full;
	case 'o':
		return parts->has_short_address ? 4 : 8;
	case 't':
		return is_test;
	case 'T':
		return is_test ? full : 0;
	default:
		return 0;
	}
}

static enum ks_x86_flow flow_of(const struct x86_parts *parts)
{
	unsigned int extension = parts->modrm >> 3 & 7;

	switch (parts->opcode) {
	case 0x70 ... 0x7f:
	case 0xe0 ... 0xe3:
	case (TWO_BYTES | 0x80)...(TWO_BYTES | 0x8f):
		return KS_X86_BRANCHES;
	case 0xe8:
		return KS_X86_CALLS;
	case 0xe9:
	case 0xeb:
		return KS_X86_JUMPS;
	case 0xff:
		return extension == 2	? KS_X86_CALLS
		       : extension == 4 ? KS_X86_JUMPS
					: KS_X86_GOES_ON;
	case 0xc2:
	case 0xc3:
	case 0xcc:
	case 0xf4:
	case TWO_BYTES | 0x0b:
		return KS_X86_STOPS;
	default:
		return KS_X86_GOES_ON;
	}
}

static void find_operand(const struct x86_parts *parts, char form, struct ks_x86_instruction *out)
{
	static const uint8_t dwarf_numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
	uint8_t reg = parts->modrm & 7;

	if (form == 'b') {
		out->distance = (int32_t)(int8_t)parts->at[-1];
	} else if (form == 'd' || (parts->modrm & 0xc7) == 5) {
		out->operand = form == 'd' ? KS_X86_TO_ADDRESS : KS_X86_TO_SLOT;
		out->distance = (int32_t)ks_little_uint(parts->at - 4, 4);
	} else {
		out->operand = parts->modrm >> 6 == 3 ? KS_X86_TO_REGISTER : KS_X86_TO_POINTER;
		out->reg = parts->rex & REX_B ? 8 + reg : dwarf_numbers[reg];
	}
}

/* What follows the prefixes is never longer than this margin, so it needs no checks. */
#define PADDED_BYTES (2 * KS_X86_MAX_INSTRUCTION_BYTES + 2)

/* Returns the instruction's size, or 0. @parts may point into @padded. */
static KS_ALWAYS_INLINE uint8_t read_parts(struct ks_span code, uint8_t padded[PADDED_BYTES],
					   struct x86_parts *parts)
{
	const uint8_t *start = code.data;

	if (code.len < PADDED_BYTES) {
		memset(padded, 0, PADDED_BYTES);
		start = memcpy(padded, code.data, code.len);
	}
	*parts = (struct x86_parts){ .at = start };
	read_prefixes(parts, start + KS_X86_MAX_INSTRUCTION_BYTES);

	char form = parts->form = read_opcode(parts);

	if (form == 'm' || form == 'B' || form == 'Z' || form == 't' || form == 'T')
		read_modrm(parts);
	parts->at += immediate_bytes(parts, form);

	size_t size = (size_t)(parts->at - start);

	return form == 'x' || size > KS_MIN(code.len, KS_X86_MAX_INSTRUCTION_BYTES) ? 0
										    : (uint8_t)size;
}

struct ks_x86_instruction ks_x86_decode(struct ks_span code)
{
	uint8_t padded[PADDED_BYTES];
	struct x86_parts parts;
	struct ks_x86_instruction instruction = { read_parts(code, padded, &parts),
						  .flow = KS_X86_STOPS };

	if (instruction.size)
		instruction.flow = flow_of(&parts);
	if (instruction.flow >= KS_X86_CALLS)
		find_operand(&parts, parts.form, &instruction);
	return instruction;
}

struct ks_x86_constants ks_x86_decode_constants(struct ks_span code)
{
	uint8_t padded[PADDED_BYTES];
	struct x86_parts parts;
	struct ks_x86_constants found = { .size = read_parts(code, padded, &parts) };

	if (found.size && parts.form != 'd' && immediate_bytes(&parts, parts.form) == 4) {
		found.has_immediate = true;
		found.immediate = (int32_t)ks_little_uint(parts.at - 4, 4);
	}
	if (found.size && parts.long_displacement) {
		found.has_displacement = true;
		found.displacement = (int32_t)ks_little_uint(parts.long_displacement, 4);
		found.is_from_ip = (parts.modrm & 0xc7) == 5;
		found.is_in_gs = parts.is_in_gs;
		found.is_address_only = parts.opcode == 0x8d;
		found.is_byte_store = parts.opcode == 0xc6;
	}
	return found;
}
