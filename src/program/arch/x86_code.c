#include "program/arch/x86_code.h"

#include "program/abi.h"
#include "program/arch/x86_decode.h"

enum ks_call_kind ks_x86_call_before(const uint8_t before[KS_X86_CALL_BYTES], int32_t *distance)
{
	const uint8_t *end = before + KS_X86_CALL_BYTES;

	*distance = (int32_t)ks_little_uint(end - 4, 4);
	if (end[-5] == 0xe8)
		return KS_DIRECT_CALL;
	for (size_t len = 2; len <= KS_X86_CALL_BYTES; len++) {
		if (*(end - len) != 0xff)
			continue;

		struct ks_x86_instruction found = ks_x86_decode((struct ks_span){ end - len, len });

		if (found.flow == KS_X86_CALLS && found.size == len)
			return KS_INDIRECT_CALL;
	}
	return KS_NO_CALL;
}

enum ks_call_kind ks_x86_jump_at(struct ks_span code, int64_t *distance)
{
	const uint8_t *at = code.data;

	if (code.len >= 2 && at[0] == 0xff && (at[1] & 0xf8) == 0xe0)
		return KS_INDIRECT_CALL;
	if (code.len >= 2 && at[0] == 0xeb)
		*distance = 2 + (int8_t)at[1];
	else if (code.len >= 5 && at[0] == 0xe9)
		*distance = 5 + (int64_t)(int32_t)ks_little_uint(at + 1, 4);
	else if (code.len >= 6 && at[0] == 0x0f && (at[1] & 0xf0) == 0x80)
		*distance = 6 + (int64_t)(int32_t)ks_little_uint(at + 2, 4);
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
