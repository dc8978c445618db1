/* guest_watch.h - the recorder's companion that gives guest samples names, tasks and stacks. */
#pragma once
#include "capture/record/companion.h"

/* It does nothing where no event shows a guest's addresses. */
void ks_guest_watch_add(struct ks_companions *companions);
