/* off_cpu_annotator.h - samples where guests' tasks sleep, within one budget for all guests. */
#pragma once
#include "capture/record/annotator.h"

/* @kinds is a set of enum ks_wait_kind. Add it before the annotator of guests. */
struct ks_annotator ks_off_cpu_annotator(unsigned int kinds);
