/* html.h - one page that needs no other file and no network. Its sources are in page/. */
#pragma once
#include <stdio.h>

#include "result/page.h"

void ks_render_html(FILE *out, const struct ks_page *page);
