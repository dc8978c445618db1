/*
 * walk.h - works out a frame's rule from its function's code, for when the FDE is in a hole.
 *
 * A program runs its code and never reads its .eh_frame, so a guest's page cache often has only the
 * code. Every path from an instruction to a return undoes the frame, and so shows its size and
 * where the caller's frame pointer and the return address are saved.
 */
#pragma once
#include "program/image.h"
#include "program/rule.h"

/*
 * @offset is that of the frame's ip, and @is_in_hole tells that its FDE is hidden, rather than
 * missing.
 * @start and @end bound its function, or are 0. Returns false if
 * no path to a return, nor one from the function's start, is found within a bounded effort.
 */
bool ks_rule_by_walking(struct ks_image *image, uint64_t offset, bool is_interrupted,
			bool is_in_hole, uint64_t start, uint64_t end, struct ks_unwind_rule *out);

/* Whether the code at @from runs on to the instruction that holds @to, past nothing but calls. */
bool ks_runs_straight(struct ks_image *image, uint64_t from, uint64_t to);
