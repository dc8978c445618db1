/* generate.h - the files that are made from the tables of commands and options. */
#pragma once
#include <stdio.h>

#include "cli/command.h"

/* The list of commands, as roff, for the middle of kvmscope(1). */
void put_manual_commands(FILE *out);
void put_manual_page(FILE *out, const struct ks_command *command);
/* "kvmscope-stat-report". The caller frees it. */
char *manual_name(const struct ks_command *command);

void put_bash_completion(FILE *out);
void put_zsh_completion(FILE *out);
