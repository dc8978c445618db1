/* jit_map.h - the names that a JIT compiler lists for its code, in /tmp/perf-PID.map. */
#pragma once
#include "symbols/symtab.h"

/* Adds the "START SIZE NAME" lines of @text, which it modifies, and settles @table. */
void ks_jit_map_parse(char *text, struct ks_symtab *table);
