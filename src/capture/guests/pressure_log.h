/* pressure_log.h - the annotator that records guests' own counters of their memory. */
#pragma once
#include "capture/record/annotator.h"

void ks_annotators_add_pressure(struct ks_annotators *annotators);
