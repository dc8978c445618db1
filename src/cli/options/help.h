/* help.h - --help, made from the command and option tables. */
#pragma once
#include <stdio.h>

#include "cli/command.h"

void ks_help_overview(FILE *out);
/* Lists the commands that have the same first word as @member. */
void ks_help_family(FILE *out, const struct ks_command *member);
void ks_help_command(FILE *out, const struct ks_command *command);

/* The manual and the shell completions are made from these too. */
const char *ks_help_topic(enum ks_topic topic);
/* Fills @shown with the options that help lists, ordered by heading. */
void ks_help_options(struct ks_option_set *shown, const struct ks_command *command);
/* "-i, --input FILE". The caller frees it. */
char *ks_help_label(const struct ks_option *option);
