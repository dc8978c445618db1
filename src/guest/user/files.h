/*
 * files.h - the programs and libraries that one boot of a guest runs, read from its page cache.
 *
 * A guest can forge any path or build-id, so nothing here is shared with another guest, and a file
 * is known by its inode alone.
 */
#pragma once
#include "base/map.h"
#include "guest/user/mappings.h"
#include "program/names/functions.h"
#include "symbols/elf.h"

#define KS_VDSO_PATH "[vdso]"

struct ks_guest_file {
	uint32_t number; /* from 1 on; no other file of this boot has had it */
	char *path;
	struct ks_guest_inode inode; /* all zeroes for the vdso */
	struct ks_image *image;
	struct ks_map logged; /* for the caller's use; emptied when memory is short */

	/* The rest belongs to files.c. */
	struct ks_guest_files *files;
	struct ks_functions *functions; /* NULL until it is needed, and when memory is short */
	uint64_t used_round, retried_misses;
	struct ks_elf *copy; /* the same file on the host, which fills the holes; or NULL */
	uint64_t copy_round; /* the next in which to look for @copy; UINT64_MAX for never */
};

/* Opens a file on the host that has this build-id, or returns NULL and may set *ask_again. */
typedef struct ks_elf *ks_copy_finder(void *context, const char *path,
				      const struct ks_build_id *build_id, bool *ask_again);

/* @kernel must outlive the result. @find_copy may be NULL. */
struct ks_guest_files *ks_guest_files_new(struct ks_guest_kernel *kernel, ks_copy_finder *find_copy,
					  void *context);
void ks_guest_files_free(struct ks_guest_files *files);
KS_DEFINE_AUTO(ks_guest_files)

/* Renews the allowance for reading. With @retry, holes are looked at again. */
void ks_guest_files_begin_round(struct ks_guest_files *files, bool retry);

/* Whether there are so many that the caller should drop its pointers and forget them all. */
bool ks_guest_files_are_many(const struct ks_guest_files *files);
void ks_guest_files_forget(struct ks_guest_files *files);

/* Empties each file's @logged. */
void ks_guest_files_clear_logged(struct ks_guest_files *files);

/* These find or add a file, which lives until the files are forgotten. @path is copied. */
struct ks_guest_file *ks_guest_files_get(struct ks_guest_files *files,
					 const struct ks_guest_inode *inode, const char *path);
struct ks_guest_file *ks_guest_files_vdso(struct ks_guest_files *files);

/* Returns the latest file that was added with this inode, or NULL. */
struct ks_guest_file *ks_guest_files_by_inode(const struct ks_guest_files *files,
					      const struct ks_guest_inode *inode);

/* Returns NULL for a file that has been forgotten. */
struct ks_guest_file *ks_guest_files_by_number(const struct ks_guest_files *files, uint32_t number);

/* This is ks_functions_find() on the file's image. */
bool ks_guest_file_function(struct ks_guest_file *file, uint64_t offset, struct ks_function *out);

/* Counts work on a file against its guest's allowance for the round. Beyond that, reads fail. */
void ks_guest_file_charge(struct ks_guest_file *file, uint64_t bytes);
