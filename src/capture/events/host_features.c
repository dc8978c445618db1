#include "capture/events/host_features.h"

#include <assert.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/events/pmu.h"
#include "capture/host/topology.h"
#include "capture/host/tracefs.h"
#include "version.h"

#define CLOCK_DATA_VERSION 1

void ks_feature_set_own(struct ks_header *header, enum ks_feature feature, struct ks_buf *data)
{
	int ret = ks_header_set_feature(header, feature, (struct ks_span){ data->items, data->len },
					NULL);

	assert(!ret);
	data->len = 0;
}

static void set_string(struct ks_header *header, enum ks_feature feature, const char *text)
{
	KS_SCOPED(ks_buf) data = { 0 };

	if (!text)
		return;
	ks_feature_string_put(&data, text);
	ks_feature_set_own(header, feature, &data);
}

/* The first value of this name in /proc/cpuinfo, or NULL. */
static char *cpuinfo_value(const char *cpuinfo, const char *name)
{
	for (const char *line = cpuinfo; line; line = strchr(line, '\n')) {
		line += *line == '\n';
		if (!ks_starts_with(line, name))
			continue;

		const char *colon = line + strlen(name) + strspn(line + strlen(name), " \t");

		if (ks_starts_with(colon, ": "))
			return ks_strndup(colon + 2, strcspn(colon + 2, "\n"));
	}
	return NULL;
}

/* `perf kvm stat report` refuses a file with no CPU id: on x86 it tells VMX from SVM by it. */
static void set_cpu_model(struct ks_header *header)
{
	KS_AUTO_FREE char *cpuinfo = ks_read_text("/proc/cpuinfo");
	KS_AUTO_FREE char *name = cpuinfo_value(cpuinfo, "model name");
	KS_AUTO_FREE char *vendor = cpuinfo_value(cpuinfo, "vendor_id");
	KS_AUTO_FREE char *family = cpuinfo_value(cpuinfo, "cpu family");
	KS_AUTO_FREE char *model = cpuinfo_value(cpuinfo, "model");
	KS_AUTO_FREE char *stepping = cpuinfo_value(cpuinfo, "stepping");
	KS_AUTO_FREE char *id =
		vendor && family && model
			? ks_format("%s,%s,%s,%s", vendor, family, model, stepping ?: "0")
			: ks_read_text("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");

	set_string(header, KS_FEATURE_CPUDESC, name);
	set_string(header, KS_FEATURE_CPUID, id);
}

static void set_sizes(struct ks_header *header)
{
	KS_SCOPED(ks_buf) data = { 0 };

	ks_buf_u32(&data, ks_possible_cpu_count());
	ks_buf_u32(&data, (uint32_t)get_nprocs());
	ks_feature_set_own(header, KS_FEATURE_NRCPUS, &data);
	ks_buf_u64(&data, (uint64_t)get_phys_pages() * (uint64_t)getpagesize() / 1024);
	ks_feature_set_own(header, KS_FEATURE_TOTAL_MEM, &data);
}

static void set_topology(struct ks_header *header)
{
	KS_SCOPED(ks_buf) data = { 0 };

	ks_cpu_topology_encode(&data, header->cpus_available);
	ks_feature_set_own(header, KS_FEATURE_CPU_TOPOLOGY, &data);
	ks_numa_topology_encode(&data);
	if (data.len)
		ks_feature_set_own(header, KS_FEATURE_NUMA_TOPOLOGY, &data);
}

static void set_pmus(struct ks_header *header)
{
	KS_SCOPED(ks_pmus) pmus = { 0 };
	KS_SCOPED(ks_buf) data = { 0 };

	ks_pmus_init(&pmus, NULL, false);
	ks_buf_u32(&data, (uint32_t)pmus.len);
	KS_VEC_FOR_EACH(pmu, &pmus) {
		ks_buf_u32(&data, pmu->type);
		ks_feature_string_put(&data, pmu->name);
	}
	ks_feature_set_own(header, KS_FEATURE_PMU_MAPPINGS, &data);
}

/* With a named clock, one reading of it beside the time of day lets samples be dated. */
static void set_clock(struct ks_header *header, const struct perf_event_attr *attr)
{
	KS_SCOPED(ks_buf) data = { 0 };
	struct timespec resolution;

	if (!attr->use_clockid || clock_getres(attr->clockid, &resolution))
		return;
	ks_buf_u64(&data, (uint64_t)resolution.tv_nsec);
	ks_feature_set_own(header, KS_FEATURE_CLOCKID, &data);
	ks_buf_u32(&data, CLOCK_DATA_VERSION);
	ks_buf_s32(&data, attr->clockid);
	ks_buf_u64(&data, ks_clock_ns(CLOCK_REALTIME));
	ks_buf_u64(&data, ks_clock_ns(attr->clockid));
	ks_feature_set_own(header, KS_FEATURE_CLOCK_DATA, &data);
}

static void set_groups(struct ks_header *header, const struct ks_event_list *events)
{
	KS_SCOPED(ks_buf) data = { 0 };
	uint32_t count = 0;

	ks_buf_u32(&data, 0);
	for (size_t i = 0, size; i < events->specs.len; i += size) {
		size = ks_event_list_group_size(events, i);
		if (size == 1)
			continue;
		ks_feature_string_put(&data, events->specs.items[i].group_name ?: "{anon_group}");
		ks_buf_u32(&data, (uint32_t)i);
		ks_buf_u32(&data, (uint32_t)size);
		ks_store_u32(data.items, ++count, false);
	}
	if (count)
		ks_feature_set_own(header, KS_FEATURE_GROUP_DESC, &data);
}

static void set_command_line(struct ks_header *header, char *const *argv)
{
	KS_SCOPED(ks_buf) data = { 0 };
	uint32_t count = 0;

	while (argv && argv[count])
		count++;
	ks_buf_u32(&data, count);
	for (uint32_t i = 0; i < count; i++)
		ks_feature_string_put(&data, argv[i]);
	ks_feature_set_own(header, KS_FEATURE_CMDLINE, &data);
}

static void set_events(struct ks_header *header, const struct ks_event_list *events)
{
	KS_VEC(struct ks_format_text) formats = { 0 };
	KS_SCOPED(ks_buf) data = { 0 };

	ks_event_desc_encode(&data, &header->attrs);
	ks_feature_set_own(header, KS_FEATURE_EVENT_DESC, &data);

	KS_VEC_FOR_EACH(spec, &events->specs)
		if (spec->format)
			KS_VEC_PUSH(&formats,
				    (struct ks_format_text){ spec->system, spec->format });
	if (formats.len) {
		ks_tracefs_encode(&data, formats.items, formats.len);
		ks_feature_set_own(header, KS_FEATURE_TRACING_DATA, &data);
	}
	free(formats.items);
	ks_header_link(header);
}

void ks_host_features_set(struct ks_header *header, const struct ks_event_list *events,
			  char *const *argv)
{
	struct utsname here;

	uname(&here);
	set_string(header, KS_FEATURE_HOSTNAME, here.nodename);
	set_string(header, KS_FEATURE_OSRELEASE, here.release);
	set_string(header, KS_FEATURE_VERSION, "kvmscope " KS_VERSION);
	set_string(header, KS_FEATURE_ARCH, here.machine);
	set_cpu_model(header);
	set_sizes(header);
	set_topology(header);
	set_pmus(header);
	set_clock(header, &header->attrs.list.items[0]->perf);
	set_groups(header, events);
	set_command_line(header, argv);
	set_events(header, events);
}
