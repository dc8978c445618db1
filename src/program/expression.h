/* expression.h - evaluates the DWARF expressions that call frame information holds. */
#pragma once
#include "program/process.h"

/* The expression's length and bytes lie at @offset. @cfa, unless NULL, is pushed first. */
bool ks_dwarf_evaluate(struct ks_image *image, uint64_t offset,
		       const struct ks_process_view *process, const struct ks_registers *registers,
		       const uint64_t *cfa, uint64_t *out);
