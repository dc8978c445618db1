/* Which event gets which cgroup. Both "/" and "/." are the root, which every host has. */
#include "helpers.h"

#include "base/buf.h"
#include "capture/events/event_scope.h"
#include "capture/host/cgroups.h"

/* The command has "cs" of its own, and then come `-e faults,task-clock -e cpu-clock`. */
static void check(struct ks_event_qualifier *given, size_t count, const char *expected)
{
	const char *texts[] = { "faults,task-clock", "cpu-clock" };
	KS_SCOPED(ks_event_list) list = { 0 };
	KS_SCOPED(ks_buf) found = { 0 };
	struct ks_event_scope scope = { .cgroups = { .items = given, .len = count } };
	struct ks_error err;

	assert_int_equal(ks_event_list_parse(&list, "cs", &err), 0);
	assert_int_equal(ks_event_list_parse_all(
				 &list, &(struct ks_strings){ .items = texts, .len = 2 }, &err),
			 0);
	assert_int_equal(ks_event_list_limit(&list, &scope, &err), expected ? 0 : -EINVAL);
	KS_VEC_FOR_EACH(spec, &list.specs)
		ks_buf_format(&found, "%s ", spec->cgroup ?: "-");
	if (expected)
		assert_string_equal(ks_buf_text(&found), expected);
}

TEST(a_cgroup_is_for_the_events_before_it)
{
	KS_SCOPED(ks_arena) arena = { 0 };
	const char *root;

	if (ks_cgroup_find("/", &arena, &root, NULL))
		skip();
	check((struct ks_event_qualifier[]){ { "/", 0 } }, 1, "/ / / / ");
	check((struct ks_event_qualifier[]){ { "/", 1 } }, 1, "/ / / - ");
	check((struct ks_event_qualifier[]){ { "/", 1 }, { "/.", 2 } }, 2, "/ / / /. ");
	check((struct ks_event_qualifier[]){ { "/,,/.", 2 } }, 1, "- / - /. ");
	check((struct ks_event_qualifier[]){ { "/", 1 }, { "/.", 1 } }, 2, "- / /. - ");
	check((struct ks_event_qualifier[]){ { "/,/,/", 1 } }, 1, NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cgroup_is_for_the_events_before_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
