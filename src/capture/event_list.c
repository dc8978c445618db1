#include "capture/event_list.h"

#include "base/text.h"
#include "capture/tracefs.h"
#include "perfdata/attr.h"
#include "perfdata/tracepoint.h"

void ks_event_list_fini(struct ks_event_list *list)
{
	free(list->specs.items);
	ks_arena_fini(&list->arena);
}

static int find_tracepoint(struct ks_event_list *list, const char *system, const char *name,
			   struct ks_event_spec *spec, struct ks_error *err)
{
	KS_SCOPED(ks_tracepoints) parsed = { 0 };
	KS_AUTO_FREE char *format = NULL;

	KS_TRY(ks_tracefs_format(system, name, &format, err));

	const struct ks_tracepoint *tracepoint = ks_tracepoints_add(
		&parsed, system, (struct ks_span){ (uint8_t *)format, strlen(format) }, false);

	if (!tracepoint)
		return ks_fail(err, -ENOTSUP, "tracepoint %s:%s cannot be recorded", system, name);
	spec->attr.type = PERF_TYPE_TRACEPOINT;
	spec->attr.config = tracepoint->id;
	spec->system = ks_arena_strdup(&list->arena, system);
	spec->format = ks_arena_format(&list->arena, "%s\n", format);
	return 0;
}

int ks_event_list_add_tracepoint(struct ks_event_list *list, const char *system, const char *name,
				 bool optional, struct ks_error *err)
{
	struct ks_event_spec spec = { .name = ks_arena_format(&list->arena, "%s:%s", system,
							      name) };

	KS_VEC_FOR_EACH(present, &list->specs)
		if (!strcmp(present->name, spec.name))
			return 0;

	int ret = find_tracepoint(list, system, name, &spec, err);

	if (!ret)
		KS_VEC_PUSH(&list->specs, spec);
	return ret == -ENOENT && optional ? 0 : ret;
}

void ks_event_list_add_default(struct ks_event_list *list)
{
	KS_VEC_PUSH(&list->specs, (struct ks_event_spec){
					  .name = "cycles",
					  .attr.type = PERF_TYPE_HARDWARE,
					  .attr.config = PERF_COUNT_HW_CPU_CYCLES,
					  .is_default = true,
				  });
}

static int apply_modifiers(struct ks_event_spec *spec, const char *letters, struct ks_error *err)
{
	struct perf_event_attr *attr = &spec->attr;
	size_t known = strspn(letters, "ukhGHp");

	if (letters[known])
		return ks_fail(err, -EINVAL, "modifier '%c' of event %s is not supported",
			       letters[known], spec->name);
	if (strpbrk(letters, "ukh")) {
		attr->exclude_user = !strchr(letters, 'u');
		attr->exclude_kernel = !strchr(letters, 'k');
		attr->exclude_hv = !strchr(letters, 'h');
	}
	if (strpbrk(letters, "GH")) {
		attr->exclude_guest = !strchr(letters, 'G');
		attr->exclude_host = !strchr(letters, 'H');
		spec->chose_side = true;
	}
	for (const char *at = letters; (at = strchr(at, 'p')); at++)
		attr->precise_ip = KS_MIN(attr->precise_ip + 1u, 3) & 3;
	return 0;
}

static int parse_event(struct ks_event_list *list, char *text, struct ks_error *err)
{
	struct ks_event_spec spec = { .name = ks_arena_strdup(&list->arena, text) };
	const char *first = strsep(&text, ":");
	uint64_t config = 0;

	if (ks_generic_event_find(first, &spec.attr.type, &config)) {
		spec.attr.config = config;
	} else if (*first == 'r' && ks_parse_u64(first + 1, 16, &config)) {
		spec.attr.type = PERF_TYPE_RAW;
		spec.attr.config = config;
	} else if (text) {
		KS_TRY(find_tracepoint(list, first, strsep(&text, ":"), &spec, err));
	} else {
		return ks_fail(err, -EINVAL,
			       "there is no event '%s'; try cycles, cpu-clock or a tracepoint such "
			       "as kvm:kvm_exit",
			       first);
	}
	KS_TRY(apply_modifiers(&spec, text ?: "", err));
	KS_VEC_PUSH(&list->specs, spec);
	return 0;
}

int ks_event_list_parse(struct ks_event_list *list, const char *text, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);

	for (char *rest = copy, *event; (event = strsep(&rest, ","));)
		KS_TRY(parse_event(list, event, err));
	return 0;
}
