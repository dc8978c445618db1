/* private_mount.h - reaches a kernel file system that is not mounted, and leaves nothing behind. */
#pragma once

/* All zeroes is none. */
struct ks_private_mount {
	int fd;
	char path[32]; /* of its root, for this process; "" if it could not be mounted */
};

/*
 * Mounts @type, such as "tracefs", read-only and attached nowhere, so that it ends with us however
 * we end. It needs root and Linux 5.2.
 */
void ks_private_mount_init(struct ks_private_mount *mount, const char *type);
void ks_private_mount_fini(struct ks_private_mount *mount);
