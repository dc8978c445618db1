/*
 * guest_files.h - the files of a guest that the recorder has numbered. Each is a dso of its own,
 * because two containers may have different files of one path, with no build-id to tell them apart.
 */
#pragma once
#include "machine/model/machine.h"

/* Finds or creates the dso of a file. @number is not 0. */
struct ks_dso *ks_machine_numbered_file(struct ks_machines *machines, struct ks_machine *vm,
					uint32_t number, const char *path,
					const struct ks_build_id *build_id);

/* Whether the recorder may map @file again, and count on the functions that it has given. */
bool ks_numbered_file_may_return(const struct ks_dso *file);

/* Returns what a function with no name is shown as, such as "redis-server+0x5d3e0". It is pooled.
 */
const char *ks_unnamed_function_label(struct ks_machines *machines, const struct ks_dso *file,
				      uint64_t start);

/* Adds a function that the recording gives. Its @name is "" if only its bounds are known. */
void ks_numbered_file_add_function(struct ks_machines *machines, struct ks_dso *file,
				   uint64_t start, uint64_t size, const char *name);
