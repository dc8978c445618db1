/* csv.h - a result's main table as CSV, with the keys of JSON as its first line. */
#pragma once
#include <stdio.h>

#include "result/result.h"

/*
 * The main table is the first that has a key. If its section is one of a list, the same table of
 * the other sections follows, and each row starts with the first fact of its section.
 */
void ks_render_csv(FILE *out, const struct ks_result *result);
