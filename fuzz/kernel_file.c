/* Whatever an option can name for a kernel: kallsyms, a list of modules, or an image. */
#include "fuzz.h"

#include <assert.h>

#include "symbols/kernel_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ks_buf content = fuzz_copy(data, size);
	KS_SCOPED(ks_kernel_file) file = { 0 };
	struct ks_module module;

	ks_kernel_file_parse(&file, &content);
	assert(file.symbols || file.err.code);
	for (char *rest = file.modules; ks_modules_next(&rest, &module);)
		fuzz_touch_text(module.name);
	if (!file.symbols)
		return 0;
	KS_VEC_FOR_EACH(symbol, &file.symbols->table.symbols) {
		assert(ks_symtab_find(&file.symbols->table, symbol->start) == symbol);
		fuzz_touch_text(symbol->name);
		fuzz_touch_text(ks_kallsyms_module(file.symbols, symbol));
	}
	return 0;
}
