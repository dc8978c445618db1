/* btf_file.h - the BTF that the user gives for guests whose kernels have none. */
#pragma once
#include "base/build_id.h"
#include "guest/kernel/kernel.h"

struct ks_btf_file {
	char *path;
	struct ks_buf bytes;
	struct ks_btf btf;
	struct ks_guest_layout layout;
	struct ks_build_id build_id; /* of a vmlinux */
};

/*
 * Reads raw BTF, or an ELF file with a .BTF section. Either may be compressed with gzip, xz or
 * zstd. With no @path it succeeds, and *out is NULL.
 */
KS_MUST_CHECK int ks_btf_file_open(const char *path, struct ks_btf_file **out,
				   struct ks_error *err);
void ks_btf_file_free(struct ks_btf_file *file);
KS_DEFINE_AUTO(ks_btf_file)

/*
 * Returns why the file is not of this kernel, or NULL if it fits. kernel->layout must hold only
 * what the guest itself has shown. *is_final is false if the pages that could tell are not
 * resident.
 */
const char *ks_btf_file_objection(const struct ks_btf_file *file, struct ks_guest_kernel *kernel,
				  bool *is_final);
