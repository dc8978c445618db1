#include "guest/ram_image.h"

#define PAGE_BYTES 4096

static void find_resident(void *context, uint64_t hva, size_t count, bool *out)
{
	const struct ks_span *image = context;

	for (size_t i = 0; i < count; i++)
		out[i] = hva / PAGE_BYTES + i < image->len / PAGE_BYTES;
}

static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	const struct ks_span *image = context;

	memcpy(to, image->data + hva, size);
	return true;
}

struct ks_ram_source ks_ram_image_source(struct ks_span *image)
{
	return (struct ks_ram_source){ find_resident, copy, image, PAGE_BYTES };
}
