/* memory_report.h - the tables of `memory report`. */
#pragma once
#include "analysis/memory/memory_tracker.h"
#include "result/result.h"

/* Adds to @notes what the recording cannot tell. @selection is as from ks_filter_describe(). */
struct ks_result *ks_memory_result(const struct ks_memory *memory, const char *selection,
				   struct ks_notes *notes);
