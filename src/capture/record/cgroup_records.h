/* cgroup_records.h - records for the cgroups that existed before the recording began. */
#pragma once
#include "perfdata/encode.h"

/*
 * Appends CGROUP records, and returns false if no hierarchy is mounted.
 * @layout gives the trailer.
 */
bool ks_describe_cgroups(struct ks_buf *out, const struct ks_attr *layout);
