/* help.h - --help, made from the command and option tables. */
#pragma once
#include <stdio.h>

#include "cli/command.h"

void ks_help_overview(FILE *out);
void ks_help_command(FILE *out, const struct ks_command *command);
