/*
 * cut_stacks.h - tells stacks that reach their outermost frame from those that an unwinder gave up
 * on. Where a recording does not say which is which, the frames have to show it.
 */
#pragma once
#include "analysis/profile/profile.h"
#include "result/stacks.h"

/* Set @profile, which must have KS_BY_STACK, and leave the rest zeroes. */
struct ks_cut_stacks {
	const struct ks_profile *profile;
	uint8_t *frame_kinds; /* by frame number; 0 until that frame is looked at */
};

void ks_cut_stacks_fini(struct ks_cut_stacks *cuts);

/* Returns false for an event without stacks. Load the profile's symbols first. */
bool ks_stack_is_cut(struct ks_cut_stacks *cuts, const struct ks_profile_entry *entry);
