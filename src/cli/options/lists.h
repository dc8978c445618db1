/* lists.h - the lists that options take, as people type them and as editors save them. */
#pragma once
#include "cli/options/options.h"

/* @text without empty entries, and without blanks around the others. It lives in @arena. */
char *ks_list_tidy(const char *text, struct ks_arena *arena);

/* Appends the names in "a, b,file://LIST". @set keeps them, and notes LIST as an input. */
KS_MUST_CHECK int ks_list_add_names(const char *text, struct ks_strings *names,
				    struct ks_option_set *set, struct ks_error *err);
