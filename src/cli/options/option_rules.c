#include "cli/options/option_rules.h"

#include "base/text.h"

static bool is_spelt(const struct ks_option *option, const char *spelling)
{
	if (ks_starts_with(spelling, "--"))
		return option->name && !strcmp(option->name, spelling + 2);
	return option->letter == spelling[1];
}

static bool is_listed(const struct ks_option_set *set, const struct ks_bound_option *bound,
		      const char *list)
{
	KS_AUTO_FREE char *copy = ks_strdup(list);

	for (char *rest = copy, *spelling; (spelling = strsep(&rest, " "));)
		KS_VEC_FOR_EACH(other, &set->list)
			if (*spelling && is_spelt(&other->option, spelling) &&
			    ks_options_are_one(bound, other))
				return true;
	return false;
}

static const struct ks_bound_option *first_given(const struct ks_option_set *set, const char *list)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->is_given && is_listed(set, bound, list))
			return bound;
	return NULL;
}

bool ks_option_is_given(const struct ks_option_set *set, const char *options)
{
	return first_given(set, options);
}

const char *ks_option_value(const struct ks_option_set *set, const char *option)
{
	const struct ks_bound_option *bound = first_given(set, option);

	return bound ? bound->text : NULL;
}

static void note_ignored(const struct ks_option_set *set, const struct ks_bound_option *bound,
			 const char *cause)
{
	KS_AUTO_FREE char *name = ks_option_spelling(&bound->option);

	ks_warn(set->notes, "%s has no effect with %s", name, cause);
}

void ks_options_ignore(const struct ks_option_set *set, const char *options, const char *cause)
{
	KS_VEC_FOR_EACH(bound, &set->list)
		if (bound->is_given && is_listed(set, bound, options))
			note_ignored(set, bound, cause);
}

static int check_rule(const struct ks_option_set *set, const struct ks_option_rule *rule,
		      struct ks_error *err)
{
	const struct ks_bound_option *refused = first_given(set, rule->refuses ?: "");

	if (refused) {
		KS_AUTO_FREE char *name = ks_option_spelling(&refused->option);

		return ks_fail(err, -EINVAL, "%s has no effect with %s; %s", name, rule->option,
			       rule->hint ?: "choose one of them");
	}
	if (rule->ignores)
		ks_options_ignore(set, rule->ignores, rule->option);
	if (rule->needs_one_of && !first_given(set, rule->needs_one_of))
		ks_warn(set->notes, "%s has no effect without one of %s", rule->option,
			rule->needs_one_of);
	if (rule->ignores_all_but)
		KS_VEC_FOR_EACH(bound, &set->list)
			if (bound->is_given && !bound->goes_with_all &&
			    !is_listed(set, bound, rule->option) &&
			    !is_listed(set, bound, rule->ignores_all_but))
				note_ignored(set, bound, rule->option);
	return 0;
}

int ks_option_rules_check(const struct ks_option_set *set, const struct ks_option_rule *rules,
			  struct ks_error *err)
{
	for (const struct ks_option_rule *rule = rules; rule && rule->option; rule++)
		if (ks_option_is_given(set, rule->option))
			KS_TRY(check_rule(set, rule, err));
	return 0;
}
