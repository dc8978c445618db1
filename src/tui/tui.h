/*
 * tui.h - the terminal interface: shows a view, and lets people move about in it. There is at most
 * one at a time, and nothing else may print while it is open.
 */
#pragma once
#include "tui/links.h"

struct ks_tui;

/* Returns whether standard input and output are a terminal that can show the interface. */
bool ks_tui_is_possible(void);

/* Shows a view that does not change, until the user quits. */
KS_MUST_CHECK int ks_tui_browse(const struct ks_view *view, const struct ks_notes *notes,
				struct ks_error *err);

/*
 * The rest is for live commands, which have their own loop. @view, @notes and @links, which may be
 * NULL, must outlive *out.
 */
KS_MUST_CHECK int ks_tui_open(const struct ks_view *view, const struct ks_notes *notes,
			      const struct ks_links *links, struct ks_tui **out,
			      struct ks_error *err);
/* Gives the terminal back, as does every signal that ends or stops the process. Accepts NULL. */
void ks_tui_free(struct ks_tui *tui);
KS_DEFINE_AUTO(ks_tui)

/* Shows the view's new interval. The view is not asked for a result before the first call. */
void ks_tui_refresh(struct ks_tui *tui);

/* The same for the linked view that is open. Keys that were typed meanwhile may close it. */
void ks_tui_refresh_link(struct ks_tui *tui);

/* Closes the linked view that is open, and shows @why in its place until the user leaves. */
void ks_tui_end_link(struct ks_tui *tui, const struct ks_error *why);

/* Call it when standard input is readable, and after EINTR. Returns false once the user quits. */
bool ks_tui_take_keys(struct ks_tui *tui);

/* While the interface is paused, go on collecting, but leave the view's interval as it is. */
bool ks_tui_is_paused(const struct ks_tui *tui);
