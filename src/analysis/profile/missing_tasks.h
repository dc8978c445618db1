/* missing_tasks.h - tells of the samples whose guest task the recorder could not read. */
#pragma once
#include "analysis/profile/profile.h"

/*
 * Adds a note for each VM that has samples both with and without a task. It does nothing unless
 * @details, with which @profile was made, tell VMs and guest tasks apart.
 */
void ks_note_missing_tasks(const struct ks_profile *profile, unsigned int details);
