/* cfi.h - runs the call frame instructions of an FDE, up to one instruction of its function. */
#pragma once
#include "program/eh_frame.h"
#include "program/rule.h"

/* Returns false if the instructions are in a hole, malformed or of an unknown kind. */
bool ks_cfi_rule(struct ks_image *image, const struct ks_fde *fde, uint64_t offset,
		 struct ks_unwind_rule *out);
