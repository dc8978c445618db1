/* svg.h - a flame graph as a picture, with no script in it. */
#pragma once
#include <stdio.h>

#include "result/stacks.h"

void ks_render_svg(FILE *out, const struct ks_stacks *stacks);
