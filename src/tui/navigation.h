/* navigation.h - moves a screen between the levels of its view: VMs, vCPUs, processes and rows. */
#pragma once
#include "tui/screen.h"

/* Asks the view for the result of the screen's scope. */
void ks_screen_fetch(struct ks_screen *screen);

/* Goes into the VM, vCPU or process under the cursor, or else opens or closes its call graph. */
void ks_screen_open_line(struct ks_screen *screen);

/* Shows @level for the screen's VM, if the view has that level. */
void ks_screen_go_to_level(struct ks_screen *screen, enum ks_level level);

/* Drops the filter, or else goes up a level. Returns false if there is none above. */
bool ks_screen_go_back(struct ks_screen *screen);
