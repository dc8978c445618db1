/* option_rules.h - refuses the combinations in which one option would leave another no effect. */
#pragma once
#include "cli/options.h"

/* Options are spelt as "--name", or as "-x" if they have no name. Spaces part those of a list. */
struct ks_option_rule {
	const char *option; /* the rule holds if this was given */
	/* One of these lists. A command need not have all of their options. */
	const char *excludes;
	const char *allows_only; /* beside the no-ops, and the groups that go with everything */
	const char *needs_one_of;
	const char *hint; /* what to do instead; may be NULL */
};

/* Whether one of @options, in any spelling, was on the command line and not negated. */
bool ks_option_is_given(const struct ks_option_set *set, const char *options);

/* The last value that @option was given, or NULL. */
const char *ks_option_value(const struct ks_option_set *set, const char *option);

/* Fails if one of @options was given, saying that it has no effect with @cause. */
KS_MUST_CHECK int ks_options_refuse(const struct ks_option_set *set, const char *options,
				    const char *cause, const char *hint, struct ks_error *err);

/* @rules ends with all zeroes, and may be NULL. */
KS_MUST_CHECK int ks_option_rules_check(const struct ks_option_set *set,
					const struct ks_option_rule *rules, struct ks_error *err);
