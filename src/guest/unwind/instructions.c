#include "guest/unwind/instructions.h"

#include "guest/memory/ram.h"

#define MAX_INSTRUCTIONS 8

enum effect { NONE, POP, ADD_TO_SP, RETURN };

/* An instruction is known by its first bytes, of which the last may vary in some bits. */
static const struct {
	uint8_t bytes[5], known, last_mask, len;
	enum effect effect;
} x86_forms[] = {
	{ { 0xc3 }, 1, 0xff, 1, RETURN },
	{ { 0x55, 0x48, 0x89, 0xe5 }, 4, 0xff, 4, RETURN },	/* push %rbp; mov %rsp,%rbp */
	{ { 0xf3, 0x0f, 0x1e, 0xfa }, 4, 0xff, 4, NONE },	/* endbr64 */
	{ { 0x0f, 0x1f, 0x44, 0x00, 0x00 }, 5, 0xff, 5, NONE }, /* ftrace's nop */
	{ { 0x0f, 0x05 }, 2, 0xff, 2, NONE },			/* syscall */
	{ { 0x48, 0x3d }, 2, 0xff, 6, NONE },			/* cmp $N,%rax */
	{ { 0x3d }, 1, 0xff, 5, NONE },				/* cmp $N,%eax */
	{ { 0x70 }, 1, 0xf0, 2, NONE },				/* a branch, not taken */
	{ { 0x0f, 0x80 }, 2, 0xf0, 6, NONE },			/* likewise */
	{ { 0x58 }, 1, 0xfc, 1, POP },				/* into rax, rcx, rdx, rbx */
	{ { 0x5e }, 1, 0xfe, 1, POP },				/* into rsi, rdi */
	{ { 0x41, 0x58 }, 2, 0xf8, 2, POP },			/* into r8 to r15 */
	{ { 0x48, 0x83, 0xc4 }, 3, 0xff, 4, ADD_TO_SP },
};

static size_t x86_form_at(struct ks_span code)
{
	size_t i = 0;

	for (; i < KS_ARRAY_LEN(x86_forms); i++) {
		size_t last = x86_forms[i].known - 1u;

		if (code.len >= x86_forms[i].len && !memcmp(code.data, x86_forms[i].bytes, last) &&
		    (code.data[last] & x86_forms[i].last_mask) == x86_forms[i].bytes[last])
			break;
	}
	return i;
}

int ks_x86_return_slot(struct ks_span code)
{
	int slot = 0;

	for (int count = 0; count < MAX_INSTRUCTIONS; count++) {
		size_t form = x86_form_at(code);

		if (form == KS_ARRAY_LEN(x86_forms))
			break;
		if (x86_forms[form].effect == RETURN)
			return slot;
		if (x86_forms[form].effect == POP)
			slot += 8;
		if (x86_forms[form].effect == ADD_TO_SP && code.data[3] > INT8_MAX)
			break;
		if (x86_forms[form].effect == ADD_TO_SP)
			slot += code.data[3];
		code.data += x86_forms[form].len;
		code.len -= x86_forms[form].len;
	}
	return -1;
}

bool ks_arm64_returns_at_once(struct ks_span code)
{
	for (size_t at = 0; at + 4 <= code.len; at += 4) {
		uint32_t instruction = (uint32_t)ks_guest_uint(code.data + at, 4);
		bool is_branch = (instruction & 0xff000010) == 0x54000000;
		bool is_compare = (instruction & 0x3f80001f) == 0x3100001f;
		bool is_system_call = instruction == 0xd4000001;

		if (!is_branch && !is_compare && !is_system_call)
			return instruction == 0xd65f03c0;
	}
	return false;
}

/* The length of "ff /2" with this operand byte, without any prefix; 0 if it is no call. */
static size_t indirect_call_len(uint8_t operand)
{
	static const uint8_t displacements[] = { 0, 1, 4, 0 };
	unsigned int mode = operand >> 6, reg = operand & 7;

	if ((operand >> 3 & 7) != 2)
		return 0;
	return 2u + displacements[mode] + (mode != 3 && reg == 4) + (!mode && reg == 5 ? 4 : 0);
}

enum ks_call_kind ks_x86_call_before(const uint8_t before[KS_X86_CALL_BYTES], int32_t *distance)
{
	const uint8_t *end = before + KS_X86_CALL_BYTES;

	*distance = (int32_t)ks_guest_uint(end - 4, 4);
	if (end[-5] == 0xe8)
		return KS_DIRECT_CALL;
	for (size_t len = 2; len <= KS_X86_CALL_BYTES; len++)
		if (*(end - len) == 0xff && indirect_call_len(*(end - len + 1)) == len)
			return KS_INDIRECT_CALL;
	return KS_NO_CALL;
}

bool ks_arm64_is_call(uint32_t instruction)
{
	return (instruction & 0xfc000000) == 0x94000000 || (instruction & 0xfefff000) == 0xd63f0000;
}

enum ks_call_kind ks_x86_jump_at(struct ks_span code, int64_t *distance)
{
	const uint8_t *at = code.data;

	if (code.len >= 2 && at[0] == 0xff && (at[1] & 0xf8) == 0xe0)
		return KS_INDIRECT_CALL;
	if (code.len >= 2 && at[0] == 0xeb)
		*distance = 2 + (int8_t)at[1];
	else if (code.len >= 5 && at[0] == 0xe9)
		*distance = 5 + (int64_t)(int32_t)ks_guest_uint(at + 1, 4);
	else if (code.len >= 6 && at[0] == 0x0f && (at[1] & 0xf0) == 0x80)
		*distance = 6 + (int64_t)(int32_t)ks_guest_uint(at + 2, 4);
	else
		return KS_NO_CALL;
	return KS_DIRECT_CALL;
}

bool ks_x86_ends_flow(struct ks_span code)
{
	if (!code.len)
		return true;

	const uint8_t *end = code.data + code.len;

	return end[-1] == 0xc3 || end[-1] == 0xcc || (code.len >= 2 && end[-2] == 0xeb) ||
	       (code.len >= 5 && end[-5] == 0xe9);
}

size_t ks_x86_find_stack_switch(struct ks_span code)
{
	const uint8_t *found = memmem(code.data, code.len, "\x48\x8b\xa6", 3);

	return found ? (size_t)(found - code.data) : code.len;
}
