/* x86_64.c - the registers and frames of x86-64 programs. */
#include <elf.h>

#include "program/abi.h"
#include "program/arch/x86_code.h"

enum { BX = 3, BP = 6, SP, R12 = 12, IP = 16 };

#define MAX_INSTRUCTIONS 8

enum effect { NONE, POP, ADD_TO_SP, RETURN, SET_FRAME_POINTER };

/* An instruction is known by its first bytes, of which the last may vary in some bits. */
static const struct {
	uint8_t bytes[5], known, last_mask, len;
	enum effect effect;
} forms[] = {
	{ { 0xc3 }, 1, 0xff, 1, RETURN },
	{ { 0x55, 0x48, 0x89, 0xe5 }, 4, 0xff, 4, RETURN }, /* push %rbp; mov %rsp,%rbp */
	{ { 0x48, 0x89, 0xe5 }, 3, 0xff, 3, SET_FRAME_POINTER },
	{ { 0xff, 0x25 }, 2, 0xff, 6, RETURN }, /* a PLT's jump, for which lld writes no FDE */
	{ { 0xf2, 0xff, 0x25 }, 3, 0xff, 7, RETURN },		/* likewise */
	{ { 0x48, 0x85, 0xc0 }, 3, 0xff, 3, NONE },		/* test %rax,%rax */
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

static size_t form_at(struct ks_span code)
{
	size_t i = 0;

	for (; i < KS_ARRAY_LEN(forms); i++) {
		size_t last = forms[i].known - 1u;

		if (code.len >= forms[i].len && !memcmp(code.data, forms[i].bytes, last) &&
		    (code.data[last] & forms[i].last_mask) == forms[i].bytes[last])
			break;
	}
	return i;
}

static int frameless_bytes(struct ks_span code)
{
	int bytes = 8;

	for (int count = 0; count < MAX_INSTRUCTIONS; count++) {
		size_t form = form_at(code);

		if (form == KS_ARRAY_LEN(forms))
			break;
		if (forms[form].effect == RETURN)
			return bytes;
		if (forms[form].effect == SET_FRAME_POINTER)
			return bytes + 8;
		if (forms[form].effect == POP)
			bytes += 8;
		if (forms[form].effect == ADD_TO_SP && code.data[3] > INT8_MAX)
			break;
		if (forms[form].effect == ADD_TO_SP)
			bytes += code.data[3];
		code.data += forms[form].len;
		code.len -= forms[form].len;
	}
	return -1;
}

static bool ends_with_call(const uint8_t before[KS_CALL_BYTES])
{
	int32_t distance;

	return ks_x86_call_before(before, &distance) != KS_NO_CALL;
}

/* Compilers may put other instructions between "push %rbp" and "mov %rsp,%rbp". */
static bool sets_frame_pointer(struct ks_span code)
{
	const uint8_t *move = memmem(code.data, code.len, "\x48\x89\xe5", 3);

	return move && memchr(code.data, 0x55, (size_t)(move - code.data));
}

/* The code is "mov %rbx,%rsp", which may follow an endbr64. */
static bool ends_coroutine(struct ks_span code)
{
	return code.len >= 7 && (!memcmp(code.data, "\x48\x89\xdc", 3) ||
				 !memcmp(code.data, "\xf3\x0f\x1e\xfa\x48\x89\xdc", 7));
}

/* The status goes to %rdi and 60 to %eax, first as glibc does that and then as musl does. */
static bool exits_thread(struct ks_span code)
{
	return code.len >= 10 &&
	       (!memcmp(code.data, "\x48\x89\xc7\xb8\x3c\x00\x00\x00\x0f\x05", 10) ||
		!memcmp(code.data, "\x89\xc7\x31\xc0\xb0\x3c\x0f\x05", 8));
}

const struct ks_abi ks_abi_x86_64 = {
	.machine = EM_X86_64,
	.sp = SP,
	.fp = BP,
	.ip = IP,
	.link = KS_NO_REGISTER,
	.callee_saved = 1 << BX | 1 << BP | 0xf << R12,
	.perf_mask = 0xff0fff,
	.of_perf_register =
		(const uint8_t[]){ 0, BX, 2, 1, 4, 5, BP, SP, IP, [9 ... 15] = KS_NO_REGISTER, 8, 9,
				   10, 11, R12, 13, 14, 15 },
	/* mov $15,%rax; syscall */
	.sigreturn = { (const uint8_t *)"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 9 },
	.in_signal_frame = { 144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96,
			     168 },
	.exits_thread = exits_thread,
	.ends_with_call = ends_with_call,
	.frameless_bytes = frameless_bytes,
	.sets_frame_pointer = sets_frame_pointer,
	.ends_coroutine = ends_coroutine,
};
