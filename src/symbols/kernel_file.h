/* kernel_file.h - a file about a kernel, recognised by its content. */
#pragma once
#include "symbols/kallsyms.h"
#include "symbols/root.h"

/* All zeroes is an empty one. A file gives symbols or modules; a machine's root gives both. */
struct ks_kernel_file {
	char *path;
	struct ks_kallsyms *symbols; /* from kallsyms, a System.map, a vmlinux or a boot image */
	char *modules;		     /* text for ks_modules_next() */
	struct ks_error err;	     /* why there are no symbols */
};

void ks_kernel_file_fini(struct ks_kernel_file *file);

/* For a path that the user gave. It may be a pipe, and its content may be compressed. */
void ks_kernel_file_read(struct ks_kernel_file *file, const char *path);

/* For a path that others control. It must be a regular file. */
void ks_kernel_file_read_in(struct ks_kernel_file *file, struct ks_root root, const char *path);

/* From proc/kallsyms, proc/modules and sys/kernel/notes under @root. */
void ks_kernel_file_read_root(struct ks_kernel_file *file, struct ks_root root);

/* Takes over @content. file->path is left to the caller, and no message names it. */
void ks_kernel_file_parse(struct ks_kernel_file *file, struct ks_buf *content);

/* From sys/kernel/notes under @root. */
struct ks_build_id ks_kernel_build_id(struct ks_root root);

/* From sys/module under @root. @name may stand in brackets. */
struct ks_build_id ks_module_build_id(struct ks_root root, const char *name);
