/* kmem_report.h - the tables and totals of `kmem stat`. */
#pragma once
#include "analysis/kmem/kmem_rows.h"

/* Call it once, after the last event. The caller owns the result. */
struct ks_result *ks_kmem_report(struct ks_kmem_stats *stats, const struct ks_header *header,
				 uint64_t lost_events);
