/* symbols.h - the functions and variables of a guest's kernel, by name. */
#pragma once
#include "guest/kernel/kernel.h"

/*
 * Returns the gva of a function or variable of the kernel's image, or 0. That of a per-CPU variable
 * still lacks the CPU's offset. This searches, so keep the answer while kernel->serial is the same.
 */
uint64_t ks_guest_symbol(const struct ks_guest_kernel *kernel, const char *name);

/* The same for what kallsyms lists, with the distance to the next symbol in *size. */
uint64_t ks_guest_symbol_range(const struct ks_guest_kernel *kernel, const char *name,
			       uint64_t *size);
