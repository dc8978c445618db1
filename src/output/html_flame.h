/* html_flame.h - a profile as the page's data: its tree of frames, and each frame over time. */
#pragma once
#include <stdio.h>

#include "result/page.h"

/* Writes one JSON value, which is null for an empty profile. It has about @max_bytes at most. */
void ks_render_html_flame(FILE *out, const struct ks_page_profile *profile, size_t max_bytes);
