/* modules.h - the code that a guest's kernel has loaded: its modules and BPF programs. */
#pragma once
#include "guest/kernel.h"

struct ks_guest_module {
	uint64_t gva; /* of its struct module */
	char name[64];
	uint64_t text_gva, text_size;
	uint64_t orc_ips_gva, orc_entries_gva, orc_count;
};

struct ks_guest_modules {
	struct ks_guest_module *items;
	size_t len, cap;
};

static inline void ks_guest_modules_fini(struct ks_guest_modules *modules)
{
	free(modules->items);
}

/* Appends those that have finished loading. False if the list changed under us, or is broken. */
bool ks_guest_modules_list(struct ks_guest_kernel *kernel, struct ks_guest_modules *out);

/* Fills an empty list. */
void ks_guest_module_symbols(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			     struct ks_kallsyms_list *out);

/* Adds each compiled BPF program and trampoline. */
void ks_guest_bpf_symbols(struct ks_guest_kernel *kernel, struct ks_symtab *out);
