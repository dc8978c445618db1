/* fake_pmus.h - a folder that stands in for the PMUs of sysfs. */
#pragma once
#include <stddef.h>

/* Each of @files is a path and its one line. Returns the folder's path. */
char *fake_pmus_new(const char *const files[][2], size_t count);
/* Removes it. */
void fake_pmus_free(char *folder);
