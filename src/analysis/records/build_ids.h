/* build_ids.h - the programs, libraries and kernels of a recording, with their build-ids. */
#pragma once
#include "machine/session.h"
#include "result/result.h"

/*
 * Reads @session to its end. With @only_hit it lists the files that samples or their stacks fell
 * in, with or without a build-id. The caller owns the result.
 */
struct ks_result *ks_build_ids_result(struct ks_session *session, bool only_hit);

/* Returns a result that holds just @id. */
struct ks_result *ks_build_id_result(const struct ks_build_id *id);

/* Lists the kernel that runs under @root and its modules, with addresses. The caller owns *out. */
KS_MUST_CHECK int ks_kernel_maps_result(struct ks_root root, struct ks_result **out,
					struct ks_error *err);
