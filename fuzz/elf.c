/* An ELF file, as a program and as its own debug file. */
#include "fuzz.h"

#include "symbols/elf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct ks_buf bytes = fuzz_copy(data, size);
	KS_AUTO(ks_elf) elf = NULL;
	uint32_t crc;

	if (ks_elf_open_memory(&bytes, "input", &elf, NULL))
		return 0;

	KS_AUTO(ks_elf) packed = ks_elf_open_mini_debug(elf);
	KS_SCOPED(ks_symtab) table = { 0 };

	ks_elf_build_id(elf);
	fuzz_touch_text(ks_elf_debug_link(elf, &crc));
	ks_elf_read_symbols(elf, packed ?: elf, &table);
	KS_VEC_FOR_EACH(symbol, &table.symbols)
		fuzz_touch_text(symbol->name);
	return 0;
}
