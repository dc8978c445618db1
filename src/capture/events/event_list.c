#include "capture/events/event_list.h"

#include "capture/host/tracefs.h"
#include "tracepoint/tracepoint.h"

void ks_event_list_fini(struct ks_event_list *list)
{
	free(list->specs.items);
	ks_arena_fini(&list->arena);
}

int ks_event_list_find_tracepoint(struct ks_event_list *list, const char *system, const char *name,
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

	int ret = ks_event_list_find_tracepoint(list, system, name, &spec, err);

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

size_t ks_event_list_group_size(const struct ks_event_list *list, size_t index)
{
	size_t end = index + 1;

	while (end < list->specs.len && list->specs.items[end].is_member)
		end++;
	return end - index;
}

void ks_event_choose_sides(const struct ks_event_spec *spec, bool host, bool guest,
			   struct perf_event_attr *attr)
{
	if (spec->chose_side || spec->is_uncore || attr->type == PERF_TYPE_TRACEPOINT)
		return;
	attr->exclude_host = !host;
	attr->exclude_guest = !guest;
}
