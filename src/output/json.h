/* json.h - a result as one JSON object. */
#pragma once
#include <stdio.h>

#include "result/result.h"

#define KS_JSON_SCHEMA 1

/* The output ends with a newline. With @one_line it has no other. */
void ks_render_json(FILE *out, const struct ks_result *result, bool one_line);
