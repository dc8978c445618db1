/* arm64.c - the registers and frames of arm64 programs. */
#include <elf.h>

#include "program/abi.h"

enum { X19 = 19, FP = 29, LR, SP, IP };

/* These are bl, and blr with or without authentication. */
static bool ends_with_call(const uint8_t before[KS_CALL_BYTES])
{
	uint64_t call = ks_little_uint(before + KS_CALL_BYTES - 4, 4);

	return (call & 0xfc000000) == 0x94000000 || (call & 0xfefff000) == 0xd63f0000;
}

/* A PLT has no FDE. Its entries work out an address in x16 and x17, and then do "br x17". */
static bool is_of_plt(uint32_t instruction)
{
	return (instruction & 0x9f00001f) == 0x90000010 ||	       /* adrp x16 */
	       (instruction & 0xffc003ff) == 0xf9400211 ||	       /* ldr x17, [x16, #N] */
	       (instruction & 0xffc003ff) == 0x91000210 ||	       /* add x16, x16, #N */
	       instruction == 0xd503245f || instruction == 0xd503219f; /* bti c; autia1716 */
}

/* This recognises a PLT's entry, and the end of a system call's wrapper. */
static int frameless_bytes(struct ks_span code)
{
	for (size_t at = 0; at + 4 <= code.len; at += 4) {
		uint32_t instruction = (uint32_t)ks_little_uint(code.data + at, 4);
		bool is_branch = (instruction & 0xff000010) == 0x54000000;
		bool is_compare = (instruction & 0x3f80001f) == 0x3100001f;
		bool is_system_call = instruction == 0xd4000001;

		if (!is_branch && !is_compare && !is_system_call && !is_of_plt(instruction))
			return instruction == 0xd65f03c0 || instruction == 0xd61f0220 ? 0 : -1;
	}
	return -1;
}

/* The instruction is "add x29, sp, #N". */
static bool sets_frame_pointer(struct ks_span code)
{
	for (size_t at = 0; at + 4 <= code.len; at += 4)
		if ((ks_little_uint(code.data + at, 4) & 0xffc003ff) == 0x910003fd)
			return true;
	return false;
}

/* The code is "mov x0, x19; cbnz x0, setcontext". */
static bool ends_coroutine(struct ks_span code)
{
	return code.len >= 8 &&
	       (ks_little_uint(code.data, 8) & 0xff00001fffffffff) == 0xb5000000aa1303e0;
}

/* The instructions are "mov x8, #93" and "svc #0". */
static bool exits_thread(struct ks_span code)
{
	return code.len >= 8 && ks_little_uint(code.data, 8) == UINT64_C(0xd4000001d2800ba8);
}

const struct ks_abi ks_abi_arm64 = {
	.machine = EM_AARCH64,
	.sp = SP,
	.fp = FP,
	.ip = IP,
	.link = LR,
	.callee_saved = UINT64_C(0x7ff) << X19,
	.perf_mask = (UINT64_C(2) << IP) - 1,
	/* mov x8, #139; svc #0 */
	.sigreturn = { (const uint8_t *)"\x68\x11\x80\xd2\x01\x00\x00\xd4", 8 },
	.in_signal_frame = { 312, 320, 328, 336, 344, 352, 360, 368, 376, 384, 392,
			     400, 408, 416, 424, 432, 440, 448, 456, 464, 472, 480,
			     488, 496, 504, 512, 520, 528, 536, 544, 552, 560, 568 },
	.exits_thread = exits_thread,
	.ends_with_call = ends_with_call,
	.frameless_bytes = frameless_bytes,
	.sets_frame_pointer = sets_frame_pointer,
	.ends_coroutine = ends_coroutine,
};
