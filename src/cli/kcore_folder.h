/*
 * kcore_folder.h - a recording as `record --kcore` leaves it: a folder with the file `data`, and
 * the kernel's files in `kcore_dir`. Each @name is relative to the folder @at.
 */
#pragma once
#include "base/error.h"
#include "base/vec.h"

/*
 * Makes the folder with an empty `data`, and returns a descriptor of that for writing. *folder_fd
 * is set once the folder exists. On failure it returns -1 and sets errno.
 */
int ks_kcore_folder_create(int at, const char *name, int *folder_fd);

/* Copies the running kernel's files into the folder that is open as @folder_fd. */
KS_MUST_CHECK int ks_kcore_folder_fill(int folder_fd, struct ks_error *err);

/* Whether @name is such a folder, and holds nothing else. */
bool ks_is_kcore_folder(int at, const char *name);

/* Returns the one of @inputs that is a file in that folder, or NULL. */
const char *ks_kcore_folder_find_input(const struct ks_strings *inputs, int at, const char *name);

/* Removes a file, or such a folder. It follows no link, and may be called in a signal handler. */
void ks_remove_file_or_kcore_folder(int at, const char *name);
