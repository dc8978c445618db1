/* limit.h - the --fail-over of the commands that compare two recordings. */
#pragma once
#include "base/error.h"

/* Takes "10" or "10%". A @text of NULL means no limit, and gives -1. */
KS_MUST_CHECK int ks_parse_fail_over(const char *text, double *percent, struct ks_error *err);
