/* search.h - finds the kernel that runs in a guest. */
#pragma once
#include "guest/kernel/kernel.h"

/* What a vCPU's registers say. They may be stale, so nothing depends on their being right. */
struct ks_guest_hint {
	uint64_t root_gpa;   /* of its kernel's page tables; 0 if unknown */
	uint64_t code_gva;   /* on arm64: any address in its kernel's text */
	uint64_t data_gpa;   /* of any variable in its kernel's image; 0 if unknown */
	bool skip_full_scan; /* fail rather than probe all of a large RAM */
};

/*
 * A good @hint leads straight to the kernel. Otherwise all resident RAM is probed, and where it
 * holds the remains of earlier boots too, it can take a second to see which kernel is alive.
 * Fails with -ENODATA where the kernel is not resident, or else with -ENOENT. The reason speaks of
 * the guest as "it".
 */
KS_MUST_CHECK int ks_guest_kernel_find(const struct ks_guest_arch *arch, const struct ks_ram *ram,
				       struct ks_guest_hint hint, struct ks_guest_kernel **out,
				       struct ks_error *err);
