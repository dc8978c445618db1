/* abi.h - what unwinding a program needs to know of its architecture. */
#pragma once
#include "base/bytes.h"

/* Registers have their DWARF numbers. The highest is the one that holds the instruction pointer. */
#define KS_DWARF_REGISTERS 33
#define KS_NO_REGISTER UINT8_MAX
/* The functions below look at no more than this many bytes of code. */
#define KS_CODE_BYTES 32
#define KS_CALL_BYTES 8

struct ks_abi {
	uint16_t machine; /* as in an ELF header */
	uint8_t sp, fp, ip;
	uint8_t link;	       /* receives the return address of a call; or KS_NO_REGISTER */
	uint64_t callee_saved; /* a bit for each register that a call preserves */

	/* The registers that perf samples, and their numbers here; NULL if those are the same. */
	uint64_t perf_mask;
	const uint8_t *of_perf_register;

	/* A signal handler returns to this code. The saved registers then lie this far above sp. */
	struct ks_span sigreturn;
	uint16_t in_signal_frame[KS_DWARF_REGISTERS];

	/* Whether these bytes, which end at a return address, end with a call. */
	bool (*ends_with_call)(const uint8_t before[KS_CALL_BYTES]);
	/*
	 * Where @code is a function's start, or runs straight to a return with no frame to undo,
	 * returns by how many bytes the caller's sp lies above the present one. Otherwise returns
	 * -1.
	 */
	int (*frameless_bytes)(struct ks_span code);
	/* Whether a function that begins with @code has set its frame pointer by the end of that.
	 */
	bool (*sets_frame_pointer)(struct ks_span code);
	/* Whether @code is where the function of a coroutine from glibc's makecontext() returns. */
	bool (*ends_coroutine)(struct ks_span code);
	/* Whether @code calls exit(2) at once, as clone() does when a thread's function returns. */
	bool (*exits_thread)(struct ks_span code);
};

extern const struct ks_abi ks_abi_x86_64, ks_abi_arm64;

/* Returns NULL for an architecture whose programs cannot be unwound. */
const struct ks_abi *ks_abi_of_machine(uint16_t machine);

/* All programs that we read are little-endian. */
static inline uint64_t ks_little_uint(const uint8_t *at, size_t size)
{
	return ks_load_uint(at, size, KS_HOST_IS_BIG_ENDIAN);
}
