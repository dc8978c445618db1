/* plt_stub.h - decodes the stubs through which a program calls into its libraries. */
#pragma once
#include "base/bytes.h"

#define KS_PLT_STUB_ALIGNMENT 8
#define KS_MAX_PLT_STUB_BYTES 24
/* A stub is named after its target, of which this much is kept. */
#define KS_PLT_NAME_FORMAT "%.1024s@plt"

struct ks_plt_stub {
	uint64_t slot_address; /* of the GOT entry that it jumps through */
	uint32_t size;
};

/* Returns false unless @code, at @address, begins with a whole stub of x86-64 or arm64. */
bool ks_plt_stub_decode(uint16_t machine, struct ks_span code, uint64_t address,
			struct ks_plt_stub *out);
