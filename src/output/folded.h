/* folded.h - one line for each stack, "VM;task;root;...;leaf SAMPLES", for flame-graph tools. */
#pragma once
#include <stdio.h>

#include "result/stacks.h"

void ks_render_folded(FILE *out, const struct ks_stacks *stacks);
