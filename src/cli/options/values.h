/* values.h - parses the value of one option into its member. */
#pragma once
#include "cli/options/options.h"

/* @text is NULL for a flag, which is then set to @on. List items are kept by @set. */
KS_MUST_CHECK int ks_option_store(const struct ks_option *option, void *member, const char *text,
				  bool on, struct ks_option_set *set, struct ks_error *err);

/* Parses a number with the suffixes that @unit allows, into bytes or nanoseconds. */
bool ks_parse_quantity(const char *text, enum ks_unit unit, uint64_t *out);
