#include "capture/guests/vmm_maps.h"

#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/text.h"

/* Reads a number, and steps over the one character after it. */
static uint64_t take_number(char **line, int base)
{
	uint64_t number = strtoull(*line, line, base);

	*line += !!**line;
	return number;
}

/* "7f3a00000000-7f3a80000000 rw-p 00000000 00:00 0    PATH" */
bool ks_vmm_mapping_next(char **text, struct ks_vmm_mapping *out)
{
	char *line = strsep(text, "\n");

	if (!line)
		return false;
	out->start = take_number(&line, 16);
	out->end = take_number(&line, 16);

	size_t letters = strcspn(line, " ");

	out->is_writable = ks_starts_with(line, "rw");
	out->is_shared = letters && line[letters - 1] == 's';
	line += letters;
	out->offset = take_number(&line, 16);

	unsigned int major = (unsigned int)take_number(&line, 16);

	out->device = makedev(major, (unsigned int)take_number(&line, 16));
	out->inode = take_number(&line, 10);
	out->path = line + strspn(line, " ");
	return true;
}

/* This goes by the name. The flags in smaps would tell, but reading those walks over all of RAM. */
bool ks_vmm_mapping_is_device(int32_t pid, const struct ks_vmm_mapping *mapping)
{
	static const struct {
		const char *prefix;
		bool is_device;
	} names[] = {
		{ "anon_inode:[kvm-gmem]", false },
		{ "/dev/zero", false },
		{ "/dev/dax", false },
		{ "anon_inode:", true },
		{ "/dev/vfio/", true },
		{ "/dmabuf:", true },
		{ "/sys/", true },
	};
	const char *path = mapping->path;
	struct stat status;

	for (size_t i = 0; i < KS_ARRAY_LEN(names); i++)
		if (ks_starts_with(path, names[i].prefix))
			return names[i].is_device;
	if (!ks_starts_with(path, "/dev/"))
		return false;

	KS_AUTO_FREE char *in_its_root = ks_format("/proc/%d/root%s", pid, path);

	return !stat(in_its_root, &status) && S_ISCHR(status.st_mode);
}
