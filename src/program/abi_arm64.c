/* abi_arm64.c - the registers and frames of arm64 programs. */
#include <elf.h>

#include "program/abi.h"

enum { X19 = 19, FP = 29, LR, SP, IP };

/* These are bl, and blr with or without authentication. */
static bool ends_with_call(const uint8_t before[KS_CALL_BYTES])
{
	uint64_t call = ks_little_uint(before + KS_CALL_BYTES - 4, 4);

	return (call & 0xfc000000) == 0x94000000 || (call & 0xfefff000) == 0xd63f0000;
}

/* This recognises the end of a system call's wrapper. */
static int frameless_bytes(struct ks_span code)
{
	for (size_t at = 0; at + 4 <= code.len; at += 4) {
		uint32_t instruction = (uint32_t)ks_little_uint(code.data + at, 4);
		bool is_branch = (instruction & 0xff000010) == 0x54000000;
		bool is_compare = (instruction & 0x3f80001f) == 0x3100001f;
		bool is_system_call = instruction == 0xd4000001;

		if (!is_branch && !is_compare && !is_system_call)
			return instruction == 0xd65f03c0 ? 0 : -1;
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

const struct ks_abi ks_abi_arm64 = {
	.machine = EM_AARCH64,
	.sp = SP,
	.fp = FP,
	.ip = IP,
	.link = LR,
	.callee_saved = UINT64_C(0x7ff) << X19,
	/* mov x8, #139; svc #0 */
	.sigreturn = { (const uint8_t *)"\x68\x11\x80\xd2\x01\x00\x00\xd4", 8 },
	.in_signal_frame = { 312, 320, 328, 336, 344, 352, 360, 368, 376, 384, 392,
			     400, 408, 416, 424, 432, 440, 448, 456, 464, 472, 480,
			     488, 496, 504, 512, 520, 528, 536, 544, 552, 560, 568 },
	.ends_with_call = ends_with_call,
	.frameless_bytes = frameless_bytes,
	.sets_frame_pointer = sets_frame_pointer,
};
