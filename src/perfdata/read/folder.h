/*
 * folder.h - the directory form. `perf record --threads` writes the header to DIR/data, and the
 * samples to DIR/data.0, DIR/data.1 and so on. Private to read/.
 */
#pragma once
#include "perfdata/format/header.h"

#define KS_MAX_PARTS 4096

/*
 * Appends the number of each part that is there, ascending. @folder is NULL for a file that was
 * named by itself. Returns how many parts there must have been.
 */
size_t ks_folder_list_parts(const char *folder, const struct ks_header *header,
			    struct ks_ints *numbers);

/* Returns the path of part @number. The caller frees it. */
char *ks_folder_part_path(const char *folder, int32_t number);
