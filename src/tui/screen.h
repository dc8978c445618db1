/* screen.h - all that is on the screen: the state that keys change, and drawing it. */
#pragma once
#include "base/notes.h"
#include "result/view.h"
#include "tui/browser.h"

struct ks_screen {
	const struct ks_view *view;
	const struct ks_notes *notes;
	struct ks_scope scope;
	char *vm_name; /* of the scope's VM */
	struct ks_browser browser;
	bool is_live, paused, types_filter, shows_help;
	int table_height; /* as it was last drawn */
};

void ks_screen_draw(struct ks_screen *screen);
