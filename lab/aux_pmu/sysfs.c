// SPDX-License-Identifier: MIT
/* sysfs.c - the files that each real PMU has under /sys/bus/event_source/devices. */
#include <linux/kobject.h>
#include <linux/slab.h>

#include "stand_in.h"

#define MAX_FILES 64

/* The capabilities are those of a recent Xeon. An emulated CPU has no ratio of TSC to ART. */
static const char *const intel_pt_files[][2] = {
	{ "format/pt", "config:0" },
	{ "format/cyc", "config:1" },
	{ "format/pwr_evt", "config:4" },
	{ "format/fup_on_ptw", "config:5" },
	{ "format/mtc", "config:9" },
	{ "format/tsc", "config:10" },
	{ "format/noretcomp", "config:11" },
	{ "format/ptw", "config:12" },
	{ "format/branch", "config:13" },
	{ "format/mtc_period", "config:14-17" },
	{ "format/cyc_thresh", "config:19-22" },
	{ "format/psb_period", "config:24-27" },
	{ "format/event", "config:31" },
	{ "format/notnt", "config:55" },
	{ "caps/psb_cyc", "1" },
	{ "caps/mtc", "1" },
	{ "caps/event_trace", "1" },
	{ "caps/ip_filtering", "1" },
	{ "caps/num_address_ranges", "2" },
	{ "caps/topa_output", "1" },
	{ "caps/topa_multiple_entries", "1" },
	{ "caps/mtc_periods", "249" },
	{ "caps/cycle_thresholds", "3fff" },
	{ "caps/psb_periods", "3f" },
	{ "max_nonturbo_ratio", "21" },
	{ "tsc_art_ratio", "0:0" },
	{ NULL },
};

static const char *const arm_spe_files[][2] = {
	{ "format/ts_enable", "config:0" },
	{ "format/pa_enable", "config:1" },
	{ "format/pct_enable", "config:2" },
	{ "format/jitter", "config:16" },
	{ "format/branch_filter", "config:32" },
	{ "format/load_filter", "config:33" },
	{ "format/store_filter", "config:34" },
	{ "format/event_filter", "config1:0-63" },
	{ "format/min_latency", "config2:0-11" },
	{ "caps/min_interval", "1024" },
	{ "cpumask", "0-2" },
	{ NULL },
};

/* clang-format off */
#define TRACE_UNIT(cpu, idr1, devarch, ts_source) \
	{ cpu "/trcidr/trcidr0", "0x28000ea1" }, { cpu "/trcidr/trcidr1", idr1 }, \
	{ cpu "/trcidr/trcidr2", "0x20001088" }, { cpu "/trcidr/trcidr8", "0x0" }, \
	{ cpu "/mgmt/trcauthstatus", "0xcc" }, { cpu "/mgmt/trcdevarch", devarch }, \
	{ cpu "/ts_source", ts_source }
/* clang-format on */

/* The lab's host has three CPUs. One gets an ETMv4 and two an ETE, so that both kinds are seen. */
static const char *const cs_etm_files[][2] = {
	{ "format/preset", "config:0-3" },
	{ "format/branch_broadcast", "config:8" },
	{ "format/cycacc", "config:12" },
	{ "format/contextid1", "config:14" },
	{ "format/contextid2", "config:15" },
	{ "format/contextid", "config:15" },
	{ "format/timestamp", "config:28" },
	{ "format/retstack", "config:29" },
	{ "format/sinkid", "config2:0-31" },
	{ "format/configid", "config2:32-63" },
	{ "sinks/tmc_etr0", "0x5ca1ab1e" },
	TRACE_UNIT("cpu0", "0x4100f424", "0x47724a13", "-1"),
	TRACE_UNIT("cpu1", "0x4100fff0", "0x47705a13", "1"),
	TRACE_UNIT("cpu2", "0x4100fff0", "0x47705a13", "1"),
	{ NULL },
};

static const struct model models[] = {
	{ "intel_pt", intel_pt_files, true, 2, intel_pt_packets },
	{ "arm_spe_0", arm_spe_files, true, 0, arm_spe_packets },
	{ "cs_etm", cs_etm_files, false, 8, NULL },
};

const struct model *model_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(models); i++)
		if (!strcmp(models[i].name, name))
			return &models[i];
	return NULL;
}

static struct text_file {
	struct kobj_attribute attribute;
	const char *text;
} files[MAX_FILES];

/* The PMU's own folder is a device's, whose files are shown through another structure. */
static struct dev_ext_attribute top_files[MAX_FILES];

static struct kobject *folders[MAX_FILES];
static size_t folder_count;

static ssize_t show(struct kobject *folder, struct kobj_attribute *attribute, char *page)
{
	return sysfs_emit(page, "%s\n", container_of(attribute, struct text_file, attribute)->text);
}

static ssize_t show_top(struct device *device, struct device_attribute *attribute, char *page)
{
	const char *text = container_of(attribute, struct dev_ext_attribute, attr)->var;

	return sysfs_emit(page, "%s\n", text);
}

static struct kobject *subfolder(struct kobject *parent, const char *name, int len)
{
	char own_name[16];

	snprintf(own_name, sizeof(own_name), "%.*s", len, name);
	for (size_t i = 0; i < folder_count; i++)
		if (folders[i]->parent == parent && !strcmp(kobject_name(folders[i]), own_name))
			return folders[i];
	folders[folder_count] = kobject_create_and_add(own_name, parent);
	return folders[folder_count] ? folders[folder_count++] : NULL;
}

static int add_file(struct kobject *top, size_t index, const char *path, const char *text)
{
	struct kobject *folder = top;

	for (const char *slash; folder && (slash = strchr(path, '/')); path = slash + 1)
		folder = subfolder(folder, path, slash - path);
	if (!folder)
		return -ENOMEM;
	if (folder == top) {
		top_files[index] =
			(struct dev_ext_attribute){ { { path, 0444 }, show_top }, (void *)text };
		return sysfs_create_file(top, &top_files[index].attr.attr);
	}
	files[index] = (struct text_file){ { { path, 0444 }, show }, text };
	return sysfs_create_file(folder, &files[index].attribute.attr);
}

int files_add(struct kobject *pmu_folder, const struct model *model)
{
	int ret = 0;

	for (size_t i = 0; !ret && model->files[i][0]; i++)
		ret = add_file(pmu_folder, i, model->files[i][0], model->files[i][1]);
	return ret;
}

void files_remove(void)
{
	while (folder_count)
		kobject_put(folders[--folder_count]);
}
