/* screen.h - all that is on the screen: the state that keys change, and drawing it. */
#pragma once
#include "tui/browser.h"
#include "tui/links.h"

struct ks_screen {
	const struct ks_view *view; /* NULL while a linked view starts, and once it has failed */
	const struct ks_notes *notes;
	struct ks_scope scope;
	char *vm_name; /* of the scope's VM */
	struct ks_browser browser;
	bool is_live, paused, types_filter, shows_help;
	int table_height;	      /* as it was last drawn */
	const struct ks_links *links; /* may be NULL */

	/* These are set in the screen of a linked view. */
	const struct ks_screen *parent;
	const struct ks_link *link;
	char *failure; /* why it has no view; NULL while that starts */
};

/* The screen is all zeroes afterwards. */
void ks_screen_fini(struct ks_screen *screen);

bool ks_screen_has_level(const struct ks_screen *screen, enum ks_level level);

/* Returns the pid of the VM that the screen is in, or else of that under the cursor; or -1. */
int32_t ks_screen_selected_vm(const struct ks_screen *screen);
/* The caller frees the name. */
char *ks_screen_selected_vm_name(const struct ks_screen *screen);

void ks_screen_draw(struct ks_screen *screen);
