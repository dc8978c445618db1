/* calls.h - where the calls in an x86-64 guest's kernel can lead, as its code tells. */
#pragma once
#include "base/map.h"
#include "guest/kernel/code.h"

/* How a call leads to a function. Each is better evidence than the one before. */
enum ks_link {
	KS_LINK_NONE,
	KS_LINK_POSSIBLE, /* through a pointer, or through code that cannot be read */
	KS_LINK_JUMP,	  /* it names a function that jumps there */
	KS_LINK_CALL,	  /* it names that very function */
};

/* A cache of what calls can reach. All zeroes is an empty one. */
struct ks_calls {
	struct ks_map by_return_gva;
	uint32_t generation; /* of the code that they were read from */
	uint64_t questions;
};

void ks_calls_fini(struct ks_calls *calls);

/*
 * Tells how the call that returns to @return_gva can lead to @callee. The bytes of code that this
 * reads are added to *@read_bytes. Once those are past a limit, it reads nothing and returns false.
 */
bool ks_calls_link(struct ks_calls *calls, struct ks_guest_code *code, uint64_t return_gva,
		   const struct ks_symbol *callee, size_t *read_bytes, enum ks_link *out);
