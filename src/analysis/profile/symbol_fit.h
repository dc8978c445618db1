/*
 * symbol_fit.h - tests a kernel's symbols against its samples, where the recording has no mapping
 * of that kernel to test them against.
 */
#pragma once

#include "analysis/profile/profile.h"

/* As ks_profile_load_symbols(), and then takes away those that the samples show to be wrong. */
void ks_profile_load_fitting_symbols(const struct ks_profile *profile, bool host, bool guest);
