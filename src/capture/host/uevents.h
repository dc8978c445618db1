/* uevents.h - the kernel's announcements of devices that come, go and change. */
#pragma once
#include "base/compiler.h"

/* "ACTION@DEVICE", then KEY=VALUE strings; each ends with a NUL. */
struct ks_uevent {
	size_t size;
	char text[4096];
};

/* Returns a descriptor to poll, or -1 where no uevents arrive, as in a user namespace. */
int ks_uevents_open(void);

/* Returns 1 with a uevent, 0 if none is waiting, or -ENOBUFS if some were missed. */
int ks_uevents_next(int fd, struct ks_uevent *event);

/* The value after @key, which ends with "="; or NULL. It points into @event. */
const char *ks_uevent_value(const struct ks_uevent *event, const char *key);
