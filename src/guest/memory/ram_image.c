#include "guest/memory/ram_image.h"

#include <sys/stat.h>

#include "base/file.h"

#define PAGE_BYTES 4096

static void find_resident(void *context KS_UNUSED, uint64_t hva KS_UNUSED, size_t count, bool *out)
{
	memset(out, true, count);
}

static bool copy(void *context, uint64_t hva, void *to, size_t size)
{
	return ks_pread_all(*(const int *)context, to, size, hva) == (ssize_t)size;
}

int ks_ram_of_image(int *fd, struct ks_ram *ram, struct ks_error *err)
{
	struct stat status;

	if (fstat(*fd, &status))
		return ks_fail(err, ks_errno(), "its size is unknown: %m");
	*ram = (struct ks_ram){ { find_resident, copy, fd, PAGE_BYTES }, .unplaced = true };
	ks_ram_add(ram, (struct ks_ram_region){ .size = (uint64_t)status.st_size / PAGE_BYTES *
							PAGE_BYTES });
	return 0;
}
