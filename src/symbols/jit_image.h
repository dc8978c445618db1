/*
 * jit_image.h - one ELF file for all functions of a jitdump, for readers that know only ELF. Its
 * text section is a copy of the dump, so a function's offset there is its offset in the dump.
 */
#pragma once
#include "base/build_id.h"
#include "symbols/jitdump.h"

#define KS_JIT_IMAGE_TEXT_AT 4096
/* An image is named PREFIX, then PID-HASH.so. */
#define KS_JIT_IMAGE_PREFIX "jitdump-"

/*
 * Writes the image to the empty file @fd. @dump was read from @dump_fd, and @functions were its
 * own. *build_id is a hash of the dump. Returns 0 or a negative errno.
 */
KS_MUST_CHECK int ks_jit_image_write(int fd, const struct ks_jitdump *dump,
				     const struct ks_symtab *functions, int dump_fd,
				     struct ks_build_id *build_id);
