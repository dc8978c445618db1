#include "helpers.h"
#include "program/arch/x86_decode.h"

#define BYTES(text)                                                                                \
	{                                                                                          \
		(const uint8_t *)(text), sizeof(text) - 1                                          \
	}

TEST(each_form_has_its_length)
{
	static const struct ks_span forms[] = {
		BYTES("\x55"),					   /* push %rbp */
		BYTES("\x48\x8b\x44\x24\x08"),			   /* mov 8(%rsp),%rax */
		BYTES("\x8b\x04\x25\x00\x10\x00\x00"),		   /* mov 0x1000,%eax */
		BYTES("\x66\xc7\x00\x01\x00"),			   /* movw $1,(%rax) */
		BYTES("\x48\xb8\x01\x02\x03\x04\x05\x06\x07\x08"), /* movabs */
		BYTES("\xf6\xc1\x01"),				   /* test $1,%cl */
		BYTES("\xf7\xd8"),				   /* neg %eax */
		BYTES("\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00"), /* a long nop */
		BYTES("\x66\x0f\x3a\x0f\xc1\x08"),		   /* palignr */
		BYTES("\xc5\xf8\x77"),				   /* vzeroupper */
		BYTES("\xc4\xe3\x7d\x38\xc1\x01"),		   /* vinserti128 */
		BYTES("\x62\xe1\xfe\x28\x6f\x46\x01"),		   /* vmovdqu64 */
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(forms); i++) {
		struct ks_span cut = { forms[i].data, forms[i].len - 1 };

		assert_int_equal(ks_x86_decode(forms[i]).size, forms[i].len);
		assert_int_equal(ks_x86_decode(forms[i]).flow, KS_X86_GOES_ON);
		assert_int_equal(ks_x86_decode(cut).size, 0);
	}
}

TEST(calls_and_jumps_tell_where_they_lead)
{
	static const struct {
		struct ks_span code;
		struct ks_x86_instruction expected;
	} cases[] = {
		{ BYTES("\xe8\xfb\xff\xff\xff"), { 5, KS_X86_CALLS, KS_X86_TO_ADDRESS, 0, -5 } },
		{ BYTES("\x74\xfe"), { 2, KS_X86_BRANCHES, KS_X86_TO_ADDRESS, 0, -2 } },
		{ BYTES("\xf2\xff\x25\x10\x00\x00\x00"),
		  { 7, KS_X86_JUMPS, KS_X86_TO_SLOT, 0, 16 } },
		{ BYTES("\xff\xd5"), { 2, KS_X86_CALLS, KS_X86_TO_REGISTER, 6, 0 } },
		{ BYTES("\x41\xff\xd5"), { 3, KS_X86_CALLS, KS_X86_TO_REGISTER, 13, 0 } },
		{ BYTES("\xff\x14\xc5\x00\x10\x00\x00"),
		  { 7, KS_X86_CALLS, KS_X86_TO_POINTER, 0, 0 } },
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(cases); i++) {
		struct ks_x86_instruction found = ks_x86_decode(cases[i].code);

		assert_int_equal(found.size, cases[i].expected.size);
		assert_int_equal(found.flow, cases[i].expected.flow);
		assert_int_equal(found.operand, cases[i].expected.operand);
		assert_int_equal(found.distance, cases[i].expected.distance);
		if (found.operand == KS_X86_TO_REGISTER)
			assert_int_equal(found.reg, cases[i].expected.reg);
	}
}

TEST(endless_prefixes_are_no_instruction)
{
	uint8_t code[64];

	memset(code, 0x66, sizeof(code));
	assert_int_equal(ks_x86_decode((struct ks_span){ code, sizeof(code) }).size, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_form_has_its_length),
		cmocka_unit_test(calls_and_jumps_tell_where_they_lead),
		cmocka_unit_test(endless_prefixes_are_no_instruction),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
