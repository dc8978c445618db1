/* exports.h - finds a symbol that an image exports by its name, as the dynamic linker does. */
#pragma once
#include "program/image.h"

/*
 * Returns the symbol's address, or 0 if the image does not define it. A hole also gives 0, and
 * raises image->misses. This takes a few small reads, however many symbols there are.
 */
uint64_t ks_image_export(struct ks_image *image, const char *name);
