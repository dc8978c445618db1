/* load.h - reads a program's context, which costs far less than a call that probes it. */
#pragma once
#include "capture/bpf/kernel.h"

/* The verifier wants a constant offset in the load itself, which the compiler would factor out. */
#define LOAD(type, context, offset)                                                                \
	({                                                                                         \
		uint64_t value_;                                                                   \
		asm volatile("%0 = *(" #type " *)(%1 + %2)"                                        \
			     : "=r"(value_)                                                        \
			     : "r"(context), "i"(offset));                                         \
		value_;                                                                            \
	})
