/* guest_annotator.h - gives the samples of guests their names, tasks and stacks. */
#pragma once
#include "capture/record/companion.h"

/* The annotator does nothing where no event shows a guest's addresses. */
void ks_guest_watch_add(struct ks_companions *companions);
