/* A name: demangled, made safe for a terminal, and as a JIT compiler's list. */
#include "fuzz.h"

#include <assert.h>

#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/jit_map.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	KS_SCOPED(ks_buf) name = fuzz_copy(data, size);
	KS_SCOPED(ks_buf) readable = { 0 };
	KS_SCOPED(ks_buf) safe = { 0 };
	KS_SCOPED(ks_symtab) table = { 0 };

	fuzz_touch_text(ks_demangle(ks_buf_text(&name), &readable));
	for (const char *at = ks_text_printable(&safe, ks_buf_text(&name)); *at; at++)
		assert((uint8_t)*at >= ' ' && *at != 0x7f);
	ks_jit_map_parse(ks_buf_text(&name), &table);
	return 0;
}
