/* guest_annotator.h - gives the samples of guests their names, tasks and stacks. */
#pragma once
#include "capture/record/annotator.h"

/* It does nothing unless an event shows a guest's addresses, or another annotator reads guests. */
void ks_annotators_add_guests(struct ks_annotators *annotators);
