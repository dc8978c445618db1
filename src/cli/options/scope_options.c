#include "cli/options/scope_options.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/options/record_options.h"
#include "cli/options/values.h"

#define MAX_DELAY_NS (365ULL * 24 * 3600 * KS_NS_PER_S)

static int parse_filter(void *member, const char *text, struct ks_error *err KS_UNUSED)
{
	struct ks_record_args *args = member;

	KS_VEC_PUSH(&args->scope.filters, (struct ks_event_qualifier){ text, args->events.len });
	return 0;
}

static int parse_exclusion(void *member, const char *text KS_UNUSED, struct ks_error *err)
{
	static char filter[32];

	snprintf(filter, sizeof(filter), "common_pid != %d", getpid());
	return parse_filter(member, filter, err);
}

static int parse_cgroups(void *member, const char *text, struct ks_error *err)
{
	struct ks_record_args *args = member;

	/* An unset variable in a script must not turn one sandbox into the whole host. */
	if (!*text)
		return ks_fail(err, -EINVAL, "the name is empty; the root cgroup is /");
	KS_VEC_PUSH(&args->scope.cgroups, (struct ks_event_qualifier){ text, args->events.len });
	args->target.is_by_cgroup = true;
	return 0;
}

static void free_lists(void *member)
{
	struct ks_record_args *args = member;

	free(KS_TAKE(args->scope.filters.items));
	free(KS_TAKE(args->scope.cgroups.items));
}

const struct ks_option ks_scope_options[] = {
	KS_OPT_PARSER(parse_cgroups, .name = "cgroup", .letter = 'G', .value = "PATH,...",
		      .adds_up = true, .fini = free_lists,
		      .help = "only the tasks of this cgroup; several cgroups apply to the events "
			      "in order"),
	KS_OPT_PARSER(parse_filter, .name = "filter", .value = "TEST", .adds_up = true,
		      .fini = free_lists,
		      .help = "filter the tracepoints of the preceding -e, as in 'port == 128'"),
	KS_OPT_PARSER(
		parse_exclusion, .name = "exclude-perf", .fini = free_lists,
		.help = "leave kvmscope's own events out of the tracepoints of the preceding -e"),
	KS_OPT(struct ks_record_args, scope.only_user, .name = "all-user",
	       .help = "only user mode, as if each event had :u"),
	KS_OPT(struct ks_record_args, scope.only_kernel, .name = "all-kernel",
	       .help = "only kernel mode, as if each event had :k"),
	{ 0 },
};

static int parse_delay(void *member, const char *text, struct ks_error *err)
{
	uint64_t *ns = member;

	if (ks_parse_quantity(text, KS_UNIT_MILLISECONDS, ns) && *ns <= MAX_DELAY_NS)
		return 0;
	return ks_fail(err, -EINVAL, "'%s' is not %s; give one time, such as 500 or 2s", text,
		       strchr(text, '-') ? "supported" : "a time");
}

const struct ks_option ks_delay_option[] = {
	KS_OPT_PARSER(parse_delay, .name = "delay", .letter = 'D', .value = "MS",
		      .help = "start the command at once, but wait this long before measuring"),
	{ 0 },
};
