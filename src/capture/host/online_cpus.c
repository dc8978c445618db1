#include "capture/host/online_cpus.h"

#include "base/file.h"
#include "base/text.h"

bool ks_online_cpus(struct ks_ints *out)
{
	KS_AUTO_FREE char *ranges = ks_read_text("/sys/devices/system/cpu/online");

	return ranges && ks_parse_ranges(ranges, out);
}
