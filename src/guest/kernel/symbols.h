/* symbols.h - the functions and variables of a guest's kernel, by name. */
#pragma once
#include "guest/kernel/kernel.h"

/* What guests with equal kallsyms tables share. Add kernel->shift to its addresses. */
struct ks_guest_symbols {
	struct ks_kallsyms_list list;
	struct ks_kallsyms *functions; /* NULL if there are none */
	bool is_complete; /* no symbol is missing, though pages that decoding skips may be */
};

/* Reads what kernel->symbols still lacks. Returns whether that has gained anything. */
bool ks_guest_symbols_update(struct ks_guest_kernel *kernel);

/*
 * Returns the gva of a function or variable of the kernel's image, or 0. That of a per-CPU variable
 * still lacks the CPU's offset. This searches, so keep the answer while kernel->serial is the same.
 */
uint64_t ks_guest_symbol(const struct ks_guest_kernel *kernel, const char *name);

/* The same for what kallsyms lists, with the distance to the next symbol in *size. */
uint64_t ks_guest_symbol_range(const struct ks_guest_kernel *kernel, const char *name,
			       uint64_t *size);

/* Returns the first name that kallsyms lists at just this address, as the kernel prints it; or
 * NULL. */
const char *ks_guest_symbol_at(const struct ks_guest_kernel *kernel, uint64_t gva);

/* Returns the gva of a per-CPU variable that BTF describes. It is placed by
 * kernel->at.current_task. */
uint64_t ks_guest_per_cpu_symbol(const struct ks_guest_kernel *kernel, const char *name);

/*
 * Appends what the function @name refers to, in all the parts and variants that the compiler has
 * made of it. Returns its gva, or 0 if there is no such function.
 */
uint64_t ks_guest_function_references(const struct ks_guest_kernel *kernel, const char *name,
				      struct ks_references *out);
