/* inputs.h - the files and folders that a command reads, so that it never writes over one. */
#pragma once
#include "base/error.h"
#include "base/vec.h"

/* All zeroes is an empty list. */
struct ks_inputs {
	KS_VEC(char *) paths;
};

void ks_inputs_fini(struct ks_inputs *inputs);

/* Copies @path, which may be NULL for none, or "-" for standard input. */
void ks_inputs_add(struct ks_inputs *inputs, const char *path);

/* The input that is the file open as @fd, or NULL. */
const char *ks_inputs_find_fd(const struct ks_inputs *inputs, int fd);

/* The input that a new file @name in the folder @folder_fd would replace or change, or NULL. */
const char *ks_inputs_find_name(const struct ks_inputs *inputs, int folder_fd, const char *name);
