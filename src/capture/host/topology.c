#include "capture/host/topology.h"

#include <sys/sysinfo.h>

#include "base/file.h"
#include "base/interner.h"
#include "base/text.h"
#include "perfdata/format/header.h"

#define CPU_FOLDER "/sys/devices/system/cpu"
#define NODE_FOLDER "/sys/devices/system/node"

uint32_t ks_possible_cpu_count(void)
{
	KS_AUTO_FREE char *text = ks_read_text(CPU_FOLDER "/possible");
	KS_SCOPED(ks_ints) cpus = { 0 };

	if (!text || !ks_parse_ranges(text, &cpus) || !cpus.len)
		return (uint32_t)get_nprocs_conf();
	return (uint32_t)cpus.items[cpus.len - 1] + 1;
}

/*
 * Appends the distinct contents of one topology file of the online CPUs, and returns their count.
 */
static size_t put_sibling_lists(struct ks_buf *out, uint32_t cpu_count, const char *file)
{
	KS_SCOPED(ks_interner) lists = { 0 };

	for (uint32_t cpu = 0; cpu < cpu_count; cpu++) {
		KS_AUTO_FREE char *list = ks_read_text(CPU_FOLDER "/cpu%u/topology/%s", cpu, file);

		ks_intern_string(&lists, list);
	}
	ks_buf_u32(out, (uint32_t)lists.keys.len);
	KS_VEC_FOR_EACH(list, &lists.keys)
		ks_feature_string_put(out, list->data);
	return lists.keys.len;
}

int32_t ks_topology_id(int32_t cpu, const char *file)
{
	KS_AUTO_FREE char *text = ks_read_text(CPU_FOLDER "/cpu%d/topology/%s", cpu, file);
	int32_t id;

	return text && ks_parse_s32(text, &id) ? id : -1;
}

int32_t ks_node_of_cpu(int32_t cpu)
{
	KS_AUTO_FREE char *online = ks_read_text(NODE_FOLDER "/online");
	KS_SCOPED(ks_ints) nodes = { 0 };

	ks_parse_ranges(online ?: "0", &nodes);
	KS_VEC_FOR_EACH(node, &nodes) {
		KS_AUTO_FREE char *link = ks_format(NODE_FOLDER "/node%d/cpu%d", *node, cpu);

		if (!ks_access(link, F_OK))
			return *node;
	}
	return 0;
}

static void put_id(struct ks_buf *out, uint32_t cpu, const char *file)
{
	ks_buf_s32(out, ks_topology_id((int32_t)cpu, file));
}

void ks_cpu_topology_encode(struct ks_buf *out, uint32_t cpu_count)
{
	put_sibling_lists(out, cpu_count, "core_siblings_list");
	put_sibling_lists(out, cpu_count, "thread_siblings_list");
	for (uint32_t cpu = 0; cpu < cpu_count; cpu++) {
		put_id(out, cpu, "core_id");
		put_id(out, cpu, "physical_package_id");
	}

	size_t without_dies = out->len;

	if (!put_sibling_lists(out, cpu_count, "die_cpus_list")) {
		out->len = without_dies;
		return;
	}
	for (uint32_t cpu = 0; cpu < cpu_count; cpu++)
		put_id(out, cpu, "die_id");
}

/* Finds a value in lines such as "Node 0 MemTotal:  16384 kB". */
static uint64_t kib_of(const char *meminfo, const char *label)
{
	const char *at = meminfo ? strstr(meminfo, label) : NULL;

	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

void ks_numa_topology_encode(struct ks_buf *out)
{
	KS_AUTO_FREE char *online = ks_read_text(NODE_FOLDER "/online");
	KS_SCOPED(ks_ints) nodes = { 0 };

	if (!online || !ks_parse_ranges(online, &nodes))
		return;
	ks_buf_u32(out, (uint32_t)nodes.len);
	KS_VEC_FOR_EACH(node, &nodes) {
		KS_AUTO_FREE char *meminfo = ks_read_text(NODE_FOLDER "/node%d/meminfo", *node);
		KS_AUTO_FREE char *cpus = ks_read_text(NODE_FOLDER "/node%d/cpulist", *node);

		ks_buf_s32(out, *node);
		ks_buf_u64(out, kib_of(meminfo, "MemTotal:"));
		ks_buf_u64(out, kib_of(meminfo, "MemFree:"));
		ks_feature_string_put(out, cpus ?: "");
	}
}
