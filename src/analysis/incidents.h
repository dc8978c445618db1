/* incidents.h - chooses the triggers of a dump that a set of analyses looks into. */
#pragma once
#include "analysis/analysis.h"

/*
 * Fills the incidents of @set, with the trigger that fired first. Those that are to be analysed get
 * a filter for their span, and the others a filter of all zeroes.
 */
void ks_list_incidents(struct ks_analysis_set *set);
