/* cgroup_records.h - records for the cgroups that existed before the recording began. */
#pragma once
#include "perfdata/format/encode.h"

/*
 * Appends CGROUP records: for those that hold a thread of one of @pids, or with NULL for all.
 * Returns false if no hierarchy is mounted. @layout gives the trailer.
 */
bool ks_describe_cgroups(struct ks_buf *out, const struct ks_ints *pids,
			 const struct ks_attr *layout);
