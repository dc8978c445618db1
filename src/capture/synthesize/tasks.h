/* tasks.h - records for the tasks that were running before the recording began, from /proc. */
#pragma once
#include "perfdata/format/encode.h"

struct ks_task_synthesis {
	const struct ks_ints *pids;   /* NULL for every process */
	const struct ks_attr *layout; /* gives the records' trailer */
	bool namespaces, maps, data_maps, build_ids;
	uint64_t maps_ns; /* the time of the mappings; all other records have time 0 */
};

/* Appends FORK and COMM records, and the NAMESPACES and MMAP2 records that @wanted asks for. */
void ks_describe_tasks(struct ks_buf *out, const struct ks_task_synthesis *wanted);
