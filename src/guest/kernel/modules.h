/* modules.h - the code that a guest's kernel has loaded: its modules and BPF programs. */
#pragma once
#include "guest/kernel/kernel.h"

/* One load of a module. A compiled BPF program or trampoline counts as a module named "bpf". */
struct ks_guest_module {
	uint64_t gva;	  /* of its struct module or struct bpf_ksym */
	uint64_t load_id; /* tells it from another load that had the same addresses */
	char name[64];
	bool is_bpf;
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

/* Whether the kernel shows what is needed to list its modules. */
bool ks_guest_lists_modules(const struct ks_guest_kernel *kernel);

/* Appends the modules that have finished loading. False if a list changed meanwhile or is broken.
 */
bool ks_guest_modules_list(struct ks_guest_kernel *kernel, struct ks_guest_modules *out);

bool ks_guest_module_equal(const struct ks_guest_module *a, const struct ks_guest_module *b);

/* Whether the guest still has this load of the module, and not only one of the same name. */
bool ks_guest_module_is_loaded(struct ks_guest_kernel *kernel,
			       const struct ks_guest_module *module);

/* Fills an empty list, which stays empty if the module is gone. */
void ks_guest_module_symbols(struct ks_guest_kernel *kernel, const struct ks_guest_module *module,
			     struct ks_kallsyms_list *out);
