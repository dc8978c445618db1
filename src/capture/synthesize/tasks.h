/* tasks.h - records for the tasks that were running before the recording began, from /proc. */
#pragma once
#include "capture/record/settings.h"

/*
 * Appends FORK, COMM, NAMESPACES and MMAP2 records, as far as @content wants them: for @target's
 * processes, or if @target is NULL for all. @layout gives their trailer.
 * The mappings are dated @maps_ns, and all else 0.
 */
void ks_describe_tasks(struct ks_buf *out, const struct ks_target *target, uint64_t maps_ns,
		       const struct ks_record_content *content, const struct ks_attr *layout);
