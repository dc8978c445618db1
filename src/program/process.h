/* process.h - a thread at one moment, as far as an unwinder may look at it. */
#pragma once
#include "program/image.h"

struct ks_registers {
	uint64_t values[KS_DWARF_REGISTERS];
	uint64_t known;	     /* a bit for each value that is */
	bool is_interrupted; /* the ip is that of an instruction to come, and no return address */
};

static inline bool ks_register_get(const struct ks_registers *registers, unsigned int number,
				   uint64_t *out)
{
	if (number >= KS_DWARF_REGISTERS || !(registers->known >> number & 1))
		return false;
	*out = registers->values[number];
	return true;
}

static inline void ks_register_set(struct ks_registers *registers, unsigned int number,
				   uint64_t value)
{
	registers->values[number] = value;
	registers->known |= UINT64_C(1) << number;
}

/* Where an address of the process lies. */
struct ks_code_place {
	struct ks_image *image; /* NULL for code with no file, or whose file is uncertain */
	uint64_t offset;
	bool is_generated; /* it lies in anonymous memory, as the code of a JIT compiler does */
};

struct ks_process_view {
	const struct ks_abi *abi;
	uint64_t address_mask; /* takes the signature off a return address */

	/* Returns the copied bytes from @address on; none unless there are at least @size. */
	struct ks_span (*bytes_at)(void *context, uint64_t address, size_t size);
	/* Returns false unless @address is known to lie in executable memory. */
	bool (*find_code)(void *context, uint64_t address, struct ks_code_place *out);
	void *context;
};

static inline bool ks_process_word(const struct ks_process_view *process, uint64_t address,
				   uint64_t *out)
{
	struct ks_span bytes = process->bytes_at(process->context, address, 8);

	if (bytes.data)
		*out = ks_little_uint(bytes.data, 8);
	return bytes.data;
}
