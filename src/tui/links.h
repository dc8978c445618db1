/*
 * links.h - the views of a single VM that a key leads to from a live view. Their owner runs one
 * only while it is on the screen.
 */
#pragma once
#include "base/error.h"
#include "base/notes.h"
#include "result/view.h"

struct ks_link {
	const char *key;   /* one letter */
	const char *label; /* "Exits" */
	const char *help;
};

/* Both members are borrowed until the view is closed. */
struct ks_linked_view {
	const struct ks_view *view;
	const struct ks_notes *notes;
};

struct ks_links {
	const struct ks_link *list;
	size_t count;

	/* Starts the view of @list[@index]. It may take seconds. If it fails, nothing is open. */
	int (*open)(void *context, size_t index, int32_t vm_pid, struct ks_linked_view *out,
		    struct ks_error *err);
	/* Stops the view that is open. */
	void (*close)(void *context);
	void *context;
};
