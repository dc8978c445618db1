/* tasks.h - records for the tasks that were running before the recording began, from /proc. */
#pragma once
#include "capture/target.h"
#include "perfdata/encode.h"

/* Appends COMM and MMAP2 records for @target's processes. @layout gives their trailer. */
void ks_describe_tasks(struct ks_buf *out, const struct ks_target *target,
		       const struct ks_attr *layout);
