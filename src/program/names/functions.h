/* functions.h - names the functions of an image, from whichever of its tables can be read. */
#pragma once
#include "program/image.h"

struct ks_function {
	uint64_t start, size; /* in the file */
	const char *name;     /* NULL if only the bounds are known; valid until the next call */
};

struct ks_functions;

/* It reads nothing yet. @image must outlive the result. */
struct ks_functions *ks_functions_new(struct ks_image *image);
void ks_functions_free(struct ks_functions *functions);
KS_DEFINE_AUTO(ks_functions)

/*
 * Finds the function that holds @offset. A hole can cost a function its name, but never gives it a
 * wrong one. If the result has no name and image->misses is not 0, ask again after
 * ks_image_retry().
 */
bool ks_functions_find(struct ks_functions *functions, uint64_t offset, struct ks_function *out);

/* Returns about how much memory it holds. */
size_t ks_functions_bytes(const struct ks_functions *functions);
