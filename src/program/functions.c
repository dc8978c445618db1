#include "program/functions.h"

#include "program/eh_frame.h"

struct ks_functions {
	struct ks_image *image;
};

struct ks_functions *ks_functions_new(struct ks_image *image)
{
	return ks_memdup(&(struct ks_functions){ image }, sizeof(struct ks_functions));
}

void ks_functions_free(struct ks_functions *functions)
{
	free(functions);
}

bool ks_functions_find(struct ks_functions *functions, uint64_t offset, struct ks_function *out)
{
	struct ks_fde fde;

	if (!ks_fde_find(functions->image, offset, &fde))
		return false;
	*out = (struct ks_function){ fde.start, fde.end - fde.start, NULL };
	return true;
}

size_t ks_functions_bytes(const struct ks_functions *functions)
{
	return sizeof(*functions);
}
