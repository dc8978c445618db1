/* paths.h - the paths of a guest's files and cgroups. No part of one is ".." or holds a slash. */
#pragma once
#include "guest/kernel/kernel.h"

/* Appends the path of an open file, from the root of its mount namespace. */
bool ks_guest_file_path(struct ks_guest_kernel *kernel, uint64_t file_gva, struct ks_buf *out);

/* The same for a file that nobody has open: its first name, under its file system's first mount. */
bool ks_guest_inode_path(struct ks_guest_kernel *kernel, uint64_t inode_gva, struct ks_buf *out);

/* Appends the path of a struct cgroup, as in /proc/PID/cgroup. */
bool ks_guest_cgroup_path(struct ks_guest_kernel *kernel, uint64_t cgroup_gva, struct ks_buf *out);
