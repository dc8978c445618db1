#include "capture/host/online_cpus.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/map.h"
#include "base/text.h"

#define CPUS "/sys/devices/system/cpu"

bool ks_online_cpus(struct ks_ints *out)
{
	KS_AUTO_FREE char *ranges = ks_read_text(CPUS "/online");

	return ranges && ks_parse_ranges(ranges, out);
}

/* A CPU's topology folder is made anew each time it comes online, with a new inode number. */
uint64_t ks_online_cpus_stamp(void)
{
	KS_SCOPED(ks_ints) cpus = { 0 };
	uint64_t stamp = 0;

	ks_online_cpus(&cpus);
	KS_VEC_FOR_EACH(cpu, &cpus) {
		struct stat folder = { 0 };
		char path[64];

		snprintf(path, sizeof(path), CPUS "/cpu%d/topology", *cpu);
		stat(path, &folder);
		stamp += ks_hash_pair((uint32_t)*cpu, folder.st_ino);
	}
	return stamp;
}
