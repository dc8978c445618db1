/*
 * kcore.h - a copy of the running kernel's code. The kernel patches itself, so a hardware trace of
 * it cannot be decoded from a vmlinux.
 */
#pragma once
#include "base/error.h"

/*
 * Writes the files kallsyms, modules and kcore into the empty folder @to_fd, as perf keeps them in
 * a recording's kcore_dir. They are taken from the folder @proc.
 */
KS_MUST_CHECK int ks_kcore_copy(const char *proc, int to_fd, struct ks_error *err);
