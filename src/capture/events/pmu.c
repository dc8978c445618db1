#include "capture/events/pmu.h"

#include <dirent.h>

#include "base/file.h"
#include "base/text.h"

#define PMU_FOLDER "/sys/bus/event_source/devices"

static const char *folder_of(const struct ks_event_list *list)
{
	return list->pmu_folder ?: PMU_FOLDER;
}

static bool read_type(const char *folder, const char *pmu, uint32_t *type)
{
	KS_AUTO_FREE char *text = ks_read_text("%s/%s/type", folder, pmu);
	uint64_t number;

	if (!text || !ks_parse_u64(text, 10, &number))
		return false;
	*type = (uint32_t)number;
	return true;
}

static bool read_cpus(const char *folder, const char *pmu, const char *file, struct ks_ints *cpus)
{
	KS_AUTO_FREE char *text = ks_read_text("%s/%s/%s", folder, pmu, file);

	return text && ks_parse_ranges(text, cpus);
}

void ks_pmus_init(struct ks_pmus *pmus, const char *folder, bool only_hybrid)
{
	struct dirent **entries = NULL;

	folder = folder ?: PMU_FOLDER;
	for (int i = 0, count = scandir(folder, &entries, NULL, alphasort); i < count; i++) {
		KS_AUTO_FREE struct dirent *entry = entries[i];
		struct ks_pmu pmu = { 0 };

		if (*entry->d_name == '.' || !read_type(folder, entry->d_name, &pmu.type))
			continue;
		if (ks_starts_with(entry->d_name, "cpu_"))
			read_cpus(folder, entry->d_name, "cpus", &pmu.core_cpus);
		if (only_hybrid && !pmu.core_cpus.len)
			continue;
		pmu.name = ks_strdup(entry->d_name);
		KS_VEC_PUSH(pmus, pmu);
	}
	free(entries);
}

void ks_pmus_fini(struct ks_pmus *pmus)
{
	KS_VEC_FOR_EACH(pmu, pmus) {
		free(pmu->name);
		ks_ints_fini(&pmu->core_cpus);
	}
	free(pmus->items);
}

char *ks_pmu_read(const struct ks_event_list *list, const char *pmu, const char *file)
{
	return ks_read_text("%s/%s/%s", folder_of(list), pmu, file);
}

void ks_pmus_with_event(struct ks_event_list *list, const char *event, struct ks_strings *names)
{
	KS_SCOPED(ks_pmus) pmus = { 0 };

	ks_pmus_init(&pmus, list->pmu_folder, false);
	KS_VEC_FOR_EACH(pmu, &pmus) {
		KS_AUTO_FREE char *terms =
			ks_read_text("%s/%s/events/%s", folder_of(list), pmu->name, event);

		if (terms)
			KS_VEC_PUSH(names, ks_arena_strdup(&list->arena, pmu->name));
	}
}

int ks_pmu_choose(struct ks_event_list *list, const char *pmu, struct ks_event_spec *spec,
		  struct ks_error *err)
{
	const char *folder = folder_of(list);
	KS_SCOPED(ks_ints) cpus = { 0 };

	if (!read_type(folder, pmu, &spec->attr.type))
		return ks_fail(err, -ENOENT, "this machine has no PMU '%s'; %s lists those it has",
			       pmu, folder);
	if (spec->attr.type == PERF_TYPE_TRACEPOINT)
		return ks_fail(err, -EINVAL, "name a tracepoint as SYSTEM:EVENT");

	bool is_core = read_cpus(folder, pmu, "cpus", &cpus);

	if (!is_core)
		read_cpus(folder, pmu, "cpumask", &cpus);
	spec->is_uncore = !is_core && spec->attr.type >= PERF_TYPE_MAX;
	if (cpus.len) {
		spec->cpus.items =
			ks_arena_copy(&list->arena, cpus.items, cpus.len * sizeof(*cpus.items));
		spec->cpus.len = cpus.len;
	}
	return 0;
}

static __u64 *config_named(struct perf_event_attr *attr, const char *name)
{
	if (!strcmp(name, "config"))
		return &attr->config;
	if (!strcmp(name, "config1"))
		return &attr->config1;
	return !strcmp(name, "config2") ? &attr->config2 : NULL;
}

/* Spreads @number over the bits that a format such as "config:0-7,32-35" names. */
static bool set_bits(struct perf_event_attr *attr, char *format, uint64_t number)
{
	__u64 *config = config_named(attr, strsep(&format, ":"));
	KS_SCOPED(ks_ints) bits = { 0 };

	if (!config || !format || !ks_parse_ranges(format, &bits))
		return false;
	KS_VEC_FOR_EACH(bit, &bits) {
		unsigned int at = (unsigned int)*bit % 64;

		*config = (*config & ~(1ull << at)) | (number & 1) << at;
		number >>= 1;
	}
	return !number;
}

static int set_field(const char *folder, const char *pmu, const char *key, const char *value,
		     struct ks_event_spec *spec, struct ks_error *err)
{
	KS_AUTO_FREE char *format = config_named(&spec->attr, key)
					    ? ks_format("%s:0-63", key)
					    : ks_read_text("%s/%s/format/%s", folder, pmu, key);
	uint64_t number = 1;

	if (!format && !value && *key == 'r' && ks_parse_u64(key + 1, 16, &number))
		format = ks_strdup("config:0-63");
	if (!format)
		return ks_fail(err, -EINVAL,
			       "PMU %s has no event or field '%s'; %s/%s lists them under events "
			       "and format",
			       pmu, key, folder, pmu);
	if ((value && !ks_parse_u64(value, 0, &number)) || !set_bits(&spec->attr, format, number))
		return ks_fail(err, -EINVAL, "'%s' does not fit field %s of PMU %s", value ?: "1",
			       key, pmu);
	return 0;
}

static void read_unit(struct ks_event_list *list, const char *pmu, const char *event,
		      struct ks_event_spec *spec)
{
	KS_AUTO_FREE char *unit = ks_read_text("%s/%s/events/%s.unit", folder_of(list), pmu, event);
	KS_AUTO_FREE char *scale =
		ks_read_text("%s/%s/events/%s.scale", folder_of(list), pmu, event);

	if (!unit && !scale)
		return;
	spec->unit = ks_arena_strdup(&list->arena, unit ?: "");
	spec->scale = scale ? strtod(scale, NULL) : 1;
}

/* CoreSight's "@tmc_etr0" names where the trace goes. The driver wants the sink's number. */
static int set_sink(const char *folder, const char *pmu, const char *sink,
		    struct ks_event_spec *spec, struct ks_error *err)
{
	KS_AUTO_FREE char *number = ks_read_text("%s/%s/sinks/%s", folder, pmu, sink);

	if (!number)
		return ks_fail(err, -EINVAL, "PMU %s has no sink '%s'; %s/%s/sinks lists them", pmu,
			       sink, folder, pmu);
	return set_field(folder, pmu, "sinkid", number, spec, err);
}

int ks_pmu_apply_term(struct ks_event_list *list, const char *pmu, const char *key,
		      const char *value, struct ks_event_spec *spec, struct ks_error *err)
{
	const char *folder = folder_of(list);
	KS_AUTO_FREE char *terms = value ? NULL : ks_read_text("%s/%s/events/%s", folder, pmu, key);

	if (*key == '@' && !value)
		return set_sink(folder, pmu, key + 1, spec, err);
	if (!terms)
		return set_field(folder, pmu, key, value, spec, err);
	for (char *rest = terms, *term; (term = strsep(&rest, ","));) {
		const char *field = strsep(&term, "=");

		/* "?" leaves the field to the user. */
		if (!term || strcmp(term, "?") != 0)
			KS_TRY(set_field(folder, pmu, field, term, spec, err));
	}
	read_unit(list, pmu, key, spec);
	return 0;
}
