/*
 * landmarks.h - what is found in a kernel's image by its content. Without CONFIG_KALLSYMS_ALL,
 * kallsyms lists only code, and before Linux 6.10 not even the bounds of sections.
 */
#pragma once
#include "guest/kernel/kernel.h"

/* Fills in those of the banner, the BTF, the vdso, the exports and init_task that are unknown. */
void ks_guest_find_landmarks(struct ks_guest_kernel *kernel);

/*
 * For tables that give no addresses, returns the image's offset as init_task shows it, or 0. The
 * known symbols must hold gpas.
 */
uint64_t ks_guest_offset_by_first_task(const struct ks_guest_kernel *kernel);
