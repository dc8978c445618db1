#include "analysis/inject/guest_data.h"

#include <math.h>

#include "base/text.h"

/* debugfs shows an offset with a sign, and perf takes it in any base. */
static bool parse_offset(const char *text, uint64_t *offset)
{
	bool negative = *text == '-';

	if (!ks_parse_u64(text + negative, 0, offset))
		return false;
	*offset = negative ? -*offset : *offset;
	return true;
}

int ks_guest_data_parse(char *text, struct ks_join_options *join, struct ks_error *err)
{
	join->guest_path = strsep(&text, ",");

	const char *pid = strsep(&text, ","), *offset = strsep(&text, ",");
	char *end = NULL;

	join->has_offset = offset;
	join->scale = text ? strtod(text, &end) : 1;
	if (!*join->guest_path || !pid || !ks_parse_s32(pid, &join->pid) || join->pid <= 0 ||
	    (offset && !parse_offset(offset, &join->offset)) || (end && *end) ||
	    !isnormal(join->scale) || join->scale < 0)
		return ks_fail(
			err, -EINVAL,
			"--guest-data takes the guest's recording and its VMM's pid, and may take "
			"the offset and scale of its clock: FILE,PID[,OFFSET[,SCALE]]");
	return 0;
}
