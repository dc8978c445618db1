#include "perfdata/format/numa.h"

#include "base/text.h"

#define MAX_CPUS 65536
#define MAX_NODES 1024

static void place_cpus(struct ks_ints *nodes, int32_t node, const char *cpu_list)
{
	KS_SCOPED(ks_ints) cpus = { 0 };

	/* A node that has only memory has an empty list. */
	if (!ks_parse_ranges(cpu_list, &cpus))
		return;
	KS_VEC_FOR_EACH(cpu, &cpus) {
		if (*cpu < 0 || *cpu >= MAX_CPUS)
			continue;
		while (nodes->len <= (size_t)*cpu)
			KS_VEC_PUSH(nodes, -1);
		nodes->items[*cpu] = node;
	}
}

void ks_numa_nodes_of_cpus(const struct ks_header *header, struct ks_ints *nodes)
{
	struct ks_span feature = header->features[KS_FEATURE_NUMA_TOPOLOGY];
	struct ks_cursor cur = ks_cursor_over(feature.data, feature.len, header->swap);
	uint32_t count = ks_cursor_u32(&cur);

	for (uint32_t i = 0; i < KS_MIN(count, MAX_NODES) && !cur.failed; i++) {
		int32_t node = ks_cursor_s32(&cur);

		ks_cursor_bytes(&cur, 16); /* its total and free memory */
		place_cpus(nodes, node, ks_feature_string_get(&cur));
	}
	if (cur.failed)
		nodes->len = 0;
}
