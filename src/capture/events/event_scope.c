#include "capture/events/event_scope.h"

#include "base/text.h"
#include "capture/host/cgroups.h"

#define REGEX_CHARACTERS "{}[]()|*+?^$"

int ks_event_list_parse_all(struct ks_event_list *list, const struct ks_strings *texts,
			    struct ks_error *err)
{
	for (size_t i = 0; i < texts->len; i++) {
		size_t first = list->specs.len;

		KS_TRY(ks_event_list_parse(list, texts->items[i], err));
		while (first < list->specs.len)
			list->specs.items[first++].origin = i + 1;
	}
	return 0;
}

static int add_filter(struct ks_event_list *list, const struct ks_event_qualifier *filter,
		      struct ks_error *err)
{
	if (!filter->after)
		return ks_fail(err, -EINVAL,
			       "--filter must follow its tracepoint, as in -e kvm:kvm_pio --filter "
			       "'port == 0x3f8'");
	KS_VEC_FOR_EACH(spec, &list->specs) {
		if (spec->origin != filter->after)
			continue;
		if (spec->attr.type != PERF_TYPE_TRACEPOINT && !spec->aux)
			return ks_fail(err, -EINVAL,
				       "only tracepoints and traces can be filtered; give %s an -e "
				       "of its own, "
				       "after the filter",
				       spec->name);
		spec->filter = spec->filter ? ks_arena_format(&list->arena,
							      spec->aux ? "%s,%s" : "(%s) && (%s)",
							      spec->filter, filter->text)
					    : ks_arena_strdup(&list->arena, filter->text);
	}
	return 0;
}

/* The scheduler's events tell who took a vCPU's time, and so must see every task. */
static bool can_be_in_cgroup(const struct ks_event_spec *spec)
{
	return !spec->whole_host && !spec->tool;
}

static int put_in_cgroup(struct ks_event_list *list, struct ks_event_spec *spec, const char *name,
			 struct ks_error *err)
{
	if (!*name || !can_be_in_cgroup(spec))
		return 0;
	if (spec->is_uncore && spec->cpus.len)
		return ks_fail(err, -EINVAL,
			       "the PMU of %s cannot tell tasks apart; name it after -G",
			       spec->name);
	spec->cgroup = ks_arena_strdup(&list->arena, name);
	return ks_cgroup_find(name, &list->arena, &spec->cgroup_folder, err);
}

/* @names are for the events whose origin is from @first to @last. */
static int put_in_cgroups(struct ks_event_list *list, char *names, size_t first, size_t last,
			  struct ks_error *err)
{
	bool is_for_all = !strchr(names, ',');

	KS_VEC_FOR_EACH(spec, &list->specs) {
		if (spec->origin < first || spec->origin > last || (!spec->origin && !is_for_all))
			continue;
		if (!names)
			break;
		KS_TRY(put_in_cgroup(list, spec,
				     ks_text_trim(is_for_all ? names : strsep(&names, ",")), err));
	}
	if (!is_for_all && names && names[strspn(names, ", ")])
		return ks_fail(err, -EINVAL,
			       "-G has more cgroups than events; give each its own, as in -e "
			       "cpu-clock -G a -e cpu-clock -G b");
	return 0;
}

static int add_cgroups(struct ks_event_list *list, const struct ks_event_qualifiers *cgroups,
		       struct ks_error *err)
{
	size_t first = 0;

	for (size_t i = 0; i < cgroups->len;) {
		size_t after = cgroups->items[i].after;
		KS_SCOPED(ks_buf) names = { 0 };

		/* "-G a -G b" is "-G a,b". */
		for (size_t start = i; i < cgroups->len && cgroups->items[i].after == after; i++)
			ks_buf_format(&names, "%s%s", i > start ? "," : "", cgroups->items[i].text);
		KS_TRY(put_in_cgroups(list, ks_buf_text(&names), first, after ?: SIZE_MAX, err));
		first = after + 1;
	}
	return 0;
}

/* An event's own :u, :k or :h wins. */
static void choose_level(struct ks_event_spec *spec, const struct ks_event_scope *scope)
{
	struct perf_event_attr *attr = &spec->attr;

	if (attr->type == PERF_TYPE_TRACEPOINT || spec->is_uncore || attr->exclude_user ||
	    attr->exclude_kernel || attr->exclude_hv)
		return;
	attr->exclude_kernel = scope->only_user;
	attr->exclude_user = scope->only_kernel;
}

int ks_event_list_limit(struct ks_event_list *list, const struct ks_event_scope *scope,
			struct ks_error *err)
{
	if (scope->only_user && scope->only_kernel)
		return ks_fail(err, -EINVAL, "choose one of --all-user and --all-kernel");
	KS_VEC_FOR_EACH(spec, &list->specs)
		choose_level(spec, scope);
	KS_VEC_FOR_EACH(filter, &scope->filters)
		KS_TRY(add_filter(list, filter, err));
	return add_cgroups(list, &scope->cgroups, err);
}

int ks_event_list_repeat_for_cgroups(struct ks_event_list *list, const struct ks_strings *patterns,
				     struct ks_error *err)
{
	KS_SCOPED(ks_strings) names = { 0 };
	size_t count = list->specs.len;

	KS_VEC_FOR_EACH(pattern, patterns) {
		if (strpbrk(*pattern, REGEX_CHARACTERS))
			KS_TRY(ks_cgroups_match(*pattern, &list->arena, &names, err));
		else if (!ks_strings_contain(&names, *pattern))
			KS_VEC_PUSH(&names, *pattern);
	}

	KS_AUTO_FREE struct ks_event_spec *models = KS_TAKE(list->specs.items);

	list->specs.len = list->specs.cap = 0;
	KS_VEC_FOR_EACH(name, &names) {
		for (size_t i = 0; i < count; i++) {
			if (name != names.items && !can_be_in_cgroup(&models[i]))
				continue;
			KS_VEC_PUSH(&list->specs, models[i]);
			KS_TRY(put_in_cgroup(list, &list->specs.items[list->specs.len - 1], *name,
					     err));
		}
	}
	return 0;
}
