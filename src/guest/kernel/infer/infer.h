/* infer.h - the offsets of struct members in a kernel that has no BTF. */
#pragma once
#include "guest/kernel/kernel.h"

struct ks_inferred {
	struct ks_guest_layout layout; /* what the guest's memory does not prove is absent */
	uint64_t vmemmap_gva;	       /* 0 if unknown */
};

/* Needs the kernel's page tables and init_task, and uses nothing of its present layout. */
struct ks_inferred ks_guest_infer(struct ks_guest_kernel *kernel);

/*
 * Fills in what kernel->layout lacks. A later call may find more, once the guest has started a
 * program or loaded a module.
 */
void ks_guest_infer_layout(struct ks_guest_kernel *kernel);
