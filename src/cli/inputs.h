/*
 * inputs.h - keeps a command from writing over what it reads. @inputs lists the paths of those
 * files and folders, where "-" is standard input.
 */
#pragma once
#include "base/vec.h"

/* The input that is the file open as @fd, or NULL. */
const char *ks_inputs_find_fd(const struct ks_strings *inputs, int fd);

/* The input that a new file @name in the folder @folder_fd would replace or change, or NULL. */
const char *ks_inputs_find_name(const struct ks_strings *inputs, int folder_fd, const char *name);
