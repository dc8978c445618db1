/* option_rules.h - reports the combinations in which one option leaves another without effect. */
#pragma once
#include "cli/options/options.h"

/*
 * An option is refused where the result would be mistaken for what it asks, as with a filter.
 * Otherwise a warning names it, and the command goes on.
 *
 * Options are spelt as "--name", or as "-x" if they have no name. A list is separated by spaces,
 * and may name options that a command does not have.
 */
struct ks_option_rule {
	const char *option; /* the rule applies if this option was given */
	const char *refuses;
	const char *hint; /* what to do instead of a refused option; may be NULL */
	const char *ignores;
	const char *ignores_all_but; /* no-ops and options with @goes_with_all are exempt too */
	const char *needs_one_of;    /* without one of these, @option itself has no effect */
};

/* Whether one of @options, in any spelling, was on the command line and not negated. */
bool ks_option_is_given(const struct ks_option_set *set, const char *options);

/* The last value that @option was given, or NULL. */
const char *ks_option_value(const struct ks_option_set *set, const char *option);

/* Warns of each of @options that was given, saying that it has no effect with @cause. */
void ks_options_ignore(const struct ks_option_set *set, const char *options, const char *cause);

/* @rules ends with all zeroes, and may be NULL. */
KS_MUST_CHECK int ks_option_rules_check(const struct ks_option_set *set,
					const struct ks_option_rule *rules, struct ks_error *err);
