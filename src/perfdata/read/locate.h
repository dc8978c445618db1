/* locate.h - finds the recording in a folder that holds one among other files. */
#pragma once
#include "base/error.h"

/*
 * Sets *out to the path of the recording that @path stands for. That is @path itself, unless it is
 * a folder that is no recording in directory form. The caller frees *out.
 */
KS_MUST_CHECK int ks_recording_locate(const char *path, char **out, struct ks_error *err);
