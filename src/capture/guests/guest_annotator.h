/* guest_annotator.h - gives the samples of guests their names, tasks and stacks. */
#pragma once
#include "capture/record/annotator.h"

/* The annotator does nothing where no event shows a guest's addresses. */
void ks_annotators_add_guests(struct ks_annotators *annotators);
