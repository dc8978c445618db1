#include "helpers.h"

#include <wordexp.h>

#include "base/text.h"
#include "cli/command.h"

static int parse_line(const char *line, struct ks_error *err)
{
	wordexp_t words;

	assert_int_equal(wordexp(line, &words, WRDE_NOCMD), 0);
	assert_string_equal(words.we_wordv[0], "kvmscope");

	int ret = ks_cli_parse_only(words.we_wordv, err);

	wordfree(&words);
	return ret;
}

TEST(every_example_in_the_help_parses)
{
	struct ks_error err;

	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		for (const struct ks_example *example = (*command)->examples; example->line;
		     example++) {
			KS_AUTO_FREE char *copy = ks_strdup(example->line);

			for (char *rest = copy, *line; (line = strsep(&rest, "|&"));) {
				line[strcspn(line, ">")] = 0;
				if (*line && parse_line(line, &err))
					fail_msg("%s: %s", line, err.msg);
			}
		}
	}
}

TEST(a_wrong_example_would_not)
{
	struct ks_error err;

	assert_int_equal(parse_line("kvmscope stat live --nothing", &err), -EINVAL);
	assert_int_equal(parse_line("kvmscope stat live -d soon", &err), -EINVAL);
}

static bool is_shown_as(const struct ks_option_set *set, const struct ks_bound_option *hidden)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->option.help && ks_options_are_one(bound, hidden))
			return true;
	return false;
}

/* The sweeps of options go by the help, so an option that it hides would escape them. */
TEST(the_help_hides_only_other_spellings)
{
	for (const struct ks_command *const *command = ks_commands; *command; command++) {
		KS_AUTO_FREE void *args = ks_calloc(1, (*command)->args_size);
		KS_SCOPED(ks_option_set) set = { 0 };

		ks_option_set_add(&set, (*command)->options, args);
		KS_VEC_FOR_EACH(bound, &set.list)
			if (!is_shown_as(&set, bound))
				fail_msg("%s hides %s", (*command)->name,
					 ks_option_spelling(&bound->option));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_example_in_the_help_parses),
		cmocka_unit_test(a_wrong_example_would_not),
		cmocka_unit_test(the_help_hides_only_other_spellings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
