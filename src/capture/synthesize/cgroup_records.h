/* cgroup_records.h - records for the cgroups that existed before the recording began. */
#pragma once
#include "perfdata/format/encode.h"

/*
 * Appends a CGROUP record for each cgroup that holds a thread of @pids, or for all if that is NULL.
 * Returns false if no hierarchy is mounted. @layout gives the records' trailer.
 */
bool ks_describe_cgroups(struct ks_buf *out, const struct ks_ints *pids,
			 const struct ks_attr *layout);
