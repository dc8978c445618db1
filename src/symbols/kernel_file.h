/* kernel_file.h - reads a kernel's symbols or module list from a file of any format. */
#pragma once
#include "symbols/kallsyms.h"
#include "symbols/root.h"

/* One file gives either symbols or modules, and a machine's root gives both. Start with zeroes. */
struct ks_kernel_file {
	char *path;
	struct ks_kallsyms *symbols; /* from kallsyms, a System.map, a vmlinux or a boot image */
	char *modules;		     /* text for ks_modules_next() */
	struct ks_error err;	     /* why there are no symbols */
};

void ks_kernel_file_fini(struct ks_kernel_file *file);

/* Reads a path that the user gave. It may be a pipe, and its content may be compressed. */
void ks_kernel_file_read(struct ks_kernel_file *file, const char *path);

/* Reads a path that others control, which must be a regular file. */
void ks_kernel_file_read_in(struct ks_kernel_file *file, struct ks_root root, const char *path);

/* Reads proc/kallsyms, proc/modules and sys/kernel/notes under @root. A guest's table is shared. */
void ks_kernel_file_read_root(struct ks_kernel_file *file, struct ks_root root);

/* Takes ownership of @content. It leaves file->path unset, and names no file in errors. */
void ks_kernel_file_parse(struct ks_kernel_file *file, struct ks_buf *content);

/* Reads the running kernel's build-id from sys/kernel/notes under @root. */
struct ks_build_id ks_kernel_build_id(struct ks_root root);

/* Reads a loaded module's build-id from sys/module under @root. @name may be in brackets. */
struct ks_build_id ks_module_build_id(struct ks_root root, const char *name);
