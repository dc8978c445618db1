/* uevents.h - the kernel's announcements of devices that come, go and change. */
#pragma once
#include "base/compiler.h"

/* "ACTION@DEVICE", then KEY=VALUE strings; each ends with a NUL. */
struct ks_uevent {
	size_t size;
	char text[4096];
};

/* Returns a descriptor that can be polled, or -1 where none would come, as in a user namespace. */
int ks_uevents_open(void);

/* Does not wait. Returns 1 with one, 0 with none, or -ENOBUFS where some were missed. */
int ks_uevents_next(int fd, struct ks_uevent *event);

/* The value after @key, which ends with "="; or NULL. It points into @event. */
const char *ks_uevent_value(const struct ks_uevent *event, const char *key);
