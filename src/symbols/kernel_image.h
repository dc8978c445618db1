/* kernel_image.h - the symbols inside a kernel that has no ELF symbol table. */
#pragma once
#include "symbols/kallsyms.h"

/*
 * @image is a bzImage, an arm64 Image with or without its EFI wrapper, or a stripped vmlinux.
 * Addresses are those it was linked for. *out does not borrow from @image.
 */
KS_MUST_CHECK int ks_kernel_image_decode(struct ks_span image, struct ks_kallsyms **out,
					 struct ks_error *err);
