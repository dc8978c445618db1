/* event_syntax.c - events as perf spells them. It implements ks_event_list_parse(). */
#include "base/text.h"
#include "capture/events/aux_pmu.h"
#include "capture/events/event_list.h"
#include "capture/events/pmu.h"
#include "capture/host/tracefs.h"
#include "perfdata/format/attr.h"
#include "perfdata/format/stack_dump.h"

#define MODIFIERS "ukhGHpPIDe"
#define MAX_PRECISION 3u

/* Cuts the next item off a list. Commas between slashes or braces belong to their item. */
static char *next_item(char **rest)
{
	char *item = *rest, *at = item;
	bool in_terms = false, in_group = false;

	if (!item)
		return NULL;
	for (; *at && (*at != ',' || in_terms || in_group); at++) {
		in_terms ^= *at == '/';
		in_group = *at == '{' || (in_group && *at != '}');
	}
	*rest = *at ? at + 1 : NULL;
	*at = '\0';
	return ks_text_trim(item);
}

/* Modifiers add to those that the event has, as a group's do to a member's. */
static int apply_modifiers(struct ks_event_spec *spec, const char *letters, struct ks_error *err)
{
	struct perf_event_attr *attr = &spec->attr;
	size_t known = strspn(letters, MODIFIERS);
	bool chose_level = attr->exclude_user || attr->exclude_kernel || attr->exclude_hv;

	if (letters[known])
		return ks_fail(err, -EINVAL,
			       "modifier '%c' of event %s is not supported, unlike " MODIFIERS,
			       letters[known], spec->name);
	if (strpbrk(letters, "ukh")) {
		attr->exclude_user = !strchr(letters, 'u') && (!chose_level || attr->exclude_user);
		attr->exclude_kernel =
			!strchr(letters, 'k') && (!chose_level || attr->exclude_kernel);
		attr->exclude_hv = !strchr(letters, 'h') && (!chose_level || attr->exclude_hv);
	}
	if (strpbrk(letters, "GH")) {
		attr->exclude_guest =
			!strchr(letters, 'G') && (!spec->chose_side || attr->exclude_guest);
		attr->exclude_host =
			!strchr(letters, 'H') && (!spec->chose_side || attr->exclude_host);
		spec->chose_side = true;
	}
	for (const char *at = letters; (at = strchr(at, 'p')); at++)
		attr->precise_ip = KS_MIN(attr->precise_ip + 1u, MAX_PRECISION) & 3;
	if (strchr(letters, 'P')) {
		attr->precise_ip = MAX_PRECISION;
		spec->most_precise = true;
	}
	attr->exclude_idle = attr->exclude_idle || strchr(letters, 'I');
	attr->pinned = attr->pinned || (strchr(letters, 'D') && !spec->is_member);
	attr->exclusive = attr->exclusive || (strchr(letters, 'e') && !spec->is_member);
	return 0;
}

/* Parses names such as "L1-dcache-load-misses". */
static bool find_cache_event(const char *name, struct perf_event_attr *attr)
{
	static const char *const caches[] = { "L1-dcache-", "L1-icache-", "LLC-", "dTLB-",
					      "iTLB-",	    "branch-",	  "node-" };
	static const char *const operations[][2] = { { "loads", "load-misses" },
						     { "stores", "store-misses" },
						     { "prefetches", "prefetch-misses" } };

	for (uint64_t cache = 0; cache < KS_ARRAY_LEN(caches); cache++) {
		size_t len = strlen(caches[cache]);

		for (uint64_t i = 0; i < 2 * KS_ARRAY_LEN(operations); i++) {
			if (strncasecmp(name, caches[cache], len) != 0 ||
			    strcasecmp(name + len, operations[i / 2][i % 2]) != 0)
				continue;
			attr->type = PERF_TYPE_HW_CACHE;
			attr->config = cache | i / 2 << 8 | i % 2 << 16;
			return true;
		}
	}
	return false;
}

static bool find_builtin_event(const char *name, struct perf_event_attr *attr)
{
	uint64_t config;

	if (ks_generic_event_find(name, &attr->type, &config)) {
		attr->config = config;
		return true;
	}
	if (*name == 'r' && ks_parse_u64(name + 1, 16, &config)) {
		attr->type = PERF_TYPE_RAW;
		attr->config = config;
		return true;
	}
	return find_cache_event(name, attr);
}

static enum ks_tool_event find_tool_event(const char *name)
{
	if (!strcmp(name, "duration_time"))
		return KS_TOOL_DURATION;
	if (!strcmp(name, "user_time"))
		return KS_TOOL_USER_TIME;
	return strcmp(name, "system_time") ? KS_NO_TOOL : KS_TOOL_SYSTEM_TIME;
}

/* Applies a term that every event takes. Returns 1 if @key is no such term. */
static int apply_common_term(struct ks_event_list *list, struct ks_event_spec *spec,
			     const char *key, const char *value, struct ks_error *err)
{
	uint64_t number;

	if (!strcmp(key, "name") && value) {
		spec->name = ks_arena_strdup(&list->arena, value);
	} else if (!strcmp(key, "period") || !strcmp(key, "freq")) {
		if (!value || !ks_parse_u64(value, 0, &number) || !number)
			return ks_fail(err, -EINVAL, "%s of event %s needs a number above 0", key,
				       spec->name);
		spec->attr.freq = *key == 'f';
		spec->attr.sample_period = number;
	} else if (!strcmp(key, "call-graph")) {
		bool is_dwarf = value && !strcmp(value, "dwarf");

		spec->no_call_chains = value && !strcmp(value, "no");
		if (!spec->no_call_chains && !is_dwarf && (!value || strcmp(value, "fp") != 0))
			return ks_fail(err, -EINVAL,
				       "call-graph of event %s must be fp, dwarf or no",
				       spec->name);
		spec->chose_method = true;
		spec->attr.sample_type = spec->no_call_chains ? 0 : PERF_SAMPLE_CALLCHAIN;
		spec->attr.sample_type |= is_dwarf ? KS_SAMPLE_STACK_DUMP : 0;
	} else if (!strcmp(key, "stack-size")) {
		if (!value || !ks_parse_u64(value, 0, &number) || !number ||
		    number > KS_MAX_DUMP_BYTES)
			return ks_fail(err, -EINVAL,
				       "stack-size of event %s must be from 1 to %d bytes",
				       spec->name, KS_MAX_DUMP_BYTES);
		spec->attr.sample_stack_user = (uint32_t)KS_ALIGN_UP(number, 8);
	} else {
		return 1;
	}
	return 0;
}

/* @pmu and @terms may be NULL. */
static int apply_terms(struct ks_event_list *list, struct ks_event_spec *spec, const char *pmu,
		       char *terms, struct ks_error *err)
{
	for (char *value; (value = strsep(&terms, ","));) {
		const char *key = strsep(&value, "=");
		int ret = *key ? apply_common_term(list, spec, key, value, err) : 0;

		KS_TRY(ret);
		if (ret && !pmu)
			return ks_fail(err, -EINVAL,
				       "event %s takes no term '%s', only name, period, freq and "
				       "call-graph",
				       spec->name, key);
		if (ret)
			KS_TRY(ks_pmu_apply_term(list, pmu, key, value, spec, err));
	}
	return 0;
}

/* "FIRST[:SECOND][/TERMS/][:MODIFIERS]", in its parts. */
struct spelling {
	const char *whole, *first, *second, *terms, *modifiers;
};

static int finish_event(struct ks_event_list *list, struct ks_event_spec *spec, const char *pmu,
			const struct spelling *spelling, struct ks_error *err)
{
	KS_AUTO_FREE char *terms = spelling->terms ? ks_strdup(spelling->terms) : NULL;

	KS_TRY(apply_terms(list, spec, pmu, terms, err));
	KS_TRY(apply_modifiers(spec, spelling->modifiers ?: "", err));
	KS_VEC_PUSH(&list->specs, *spec);
	return 0;
}

static int add_tracepoint(struct ks_event_list *list, const char *name, const char *system,
			  const char *event, const struct spelling *spelling, struct ks_error *err)
{
	struct ks_event_spec spec = { .name = name };

	KS_TRY(ks_event_list_find_tracepoint(list, system, event, &spec, err));
	return finish_event(list, &spec, NULL, spelling, err);
}

static int add_tracepoints(struct ks_event_list *list, const struct spelling *spelling,
			   struct ks_error *err)
{
	KS_SCOPED(ks_strings) names = { 0 };

	if (!strpbrk(spelling->first, "*?[") && !strpbrk(spelling->second, "*?["))
		return add_tracepoint(list, spelling->whole, spelling->first, spelling->second,
				      spelling, err);

	KS_TRY(ks_tracefs_match(spelling->first, spelling->second, &list->arena, &names, err));
	KS_VEC_FOR_EACH(name, &names) {
		KS_AUTO_FREE char *system = ks_strndup(*name, strcspn(*name, ":"));

		KS_TRY(add_tracepoint(list, *name, system, strchr(*name, ':') + 1, spelling, err));
	}
	return 0;
}

/* After a plain event, what looks like a tracepoint's name is its modifiers. */
static int add_plain_event(struct ks_event_list *list, struct ks_event_spec *spec, const char *pmu,
			   struct spelling spelling, struct ks_error *err)
{
	if (spelling.second && (spelling.modifiers || spelling.terms))
		return ks_fail(err, -EINVAL, "event %s is malformed; write NAME/TERMS/MODIFIERS",
			       spelling.whole);
	spelling.modifiers = spelling.second ?: spelling.modifiers;
	return finish_event(list, spec, pmu, &spelling, err);
}

/* Several PMUs, such as memory controllers, may have the alias. Each gets an event of its own. */
static int add_aliases(struct ks_event_list *list, const struct ks_strings *pmus,
		       const struct spelling *spelling, struct ks_error *err)
{
	KS_VEC_FOR_EACH(pmu, pmus) {
		struct ks_event_spec spec = { .name = spelling->whole };

		if (pmus->len > 1)
			spec.name = ks_arena_format(&list->arena, "%s/%s/%s", *pmu, spelling->first,
						    spelling->second ?: "");
		KS_TRY(ks_pmu_choose(list, *pmu, &spec, err));
		KS_TRY(ks_pmu_apply_term(list, *pmu, spelling->first, NULL, &spec, err));
		KS_TRY(add_plain_event(list, &spec, *pmu, *spelling, err));
	}
	return 0;
}

static int add_traces(struct ks_event_list *list, const struct spelling *spelling,
		      struct ks_error *err)
{
	KS_SCOPED(ks_aux_specs) specs = { 0 };

	KS_TRY(ks_aux_specs_find(&specs, list, spelling->first, err));
	KS_VEC_FOR_EACH(spec, &specs) {
		spec->name = specs.len == 1
				     ? spelling->whole
				     : ks_arena_format(&list->arena, "%s%s", spec->aux_pmu,
						       spelling->whole + strlen(spelling->first));
		KS_TRY(add_plain_event(list, spec, spec->aux_pmu, *spelling, err));
	}
	return 0;
}

static int add_event(struct ks_event_list *list, const struct spelling *spelling,
		     struct ks_error *err)
{
	struct ks_event_spec spec = { .name = spelling->whole };
	const char *first = spelling->first;

	if (ks_pmu_makes_aux_traces(first))
		return add_traces(list, spelling, err);
	if (!strcmp(first, "mem") && spelling->second)
		return ks_fail(err, -EINVAL, "breakpoints such as %s are not supported",
			       spelling->whole);
	spec.tool = find_tool_event(first);
	if (spec.tool || find_builtin_event(first, &spec.attr))
		return add_plain_event(list, &spec, NULL, *spelling, err);
	if (spelling->terms && !spelling->second) {
		KS_TRY(ks_pmu_choose(list, first, &spec, err));
		return finish_event(list, &spec, first, spelling, err);
	}

	KS_SCOPED(ks_strings) pmus = { 0 };

	if (!spelling->second || !spelling->second[strspn(spelling->second, MODIFIERS)])
		ks_pmus_with_event(list, first, &pmus);
	if (pmus.len)
		return add_aliases(list, &pmus, spelling, err);
	if (spelling->second)
		return add_tracepoints(list, spelling, err);
	return ks_fail(err, -EINVAL,
		       "there is no event '%s'; try cycles, cpu-clock or a tracepoint such as "
		       "kvm:kvm_exit",
		       first);
}

static int parse_event(struct ks_event_list *list, char *text, struct ks_error *err)
{
	struct spelling spelling = { .whole = ks_arena_strdup(&list->arena, text) };
	char *head = strsep(&text, "/");

	spelling.first = strsep(&head, ":");
	spelling.second = strsep(&head, ":");
	spelling.modifiers = head;
	spelling.terms = strsep(&text, "/");
	if (spelling.terms && (!text || head))
		return ks_fail(err, -EINVAL, "event %s is malformed; write PMU/TERMS/MODIFIERS",
			       spelling.whole);
	if (text && *text)
		spelling.modifiers = text + (*text == ':');
	return add_event(list, &spelling, err);
}

/* "[NAME]{EVENT,...}[:MODIFIERS]" */
static int parse_group(struct ks_event_list *list, char *text, struct ks_error *err)
{
	size_t leader = list->specs.len;
	const char *name = strsep(&text, "{");
	char *members = strsep(&text, "}");

	if (!text || (*text && *text != ':') || strchr(members, '{'))
		return ks_fail(err, -EINVAL, "a group is malformed; write {EVENT,EVENT}:MODIFIERS");
	for (char *event; (event = next_item(&members));)
		KS_TRY(parse_event(list, event, err));
	for (size_t i = leader; i < list->specs.len; i++) {
		list->specs.items[i].is_member = i > leader;
		KS_TRY(apply_modifiers(&list->specs.items[i], text + !!*text, err));
	}
	if (*name)
		list->specs.items[leader].group_name = ks_arena_strdup(&list->arena, name);
	return 0;
}

int ks_event_list_parse(struct ks_event_list *list, const char *text, struct ks_error *err)
{
	KS_AUTO_FREE char *copy = ks_strdup(text);

	for (char *rest = copy, *item; (item = next_item(&rest));)
		KS_TRY(strchr(item, '{') ? parse_group(list, item, err)
					 : parse_event(list, item, err));
	return 0;
}
