/* private_mount.h - reaches a kernel file system that is not mounted, and leaves nothing behind. */
#pragma once

/* All zeroes means that nothing is mounted. */
struct ks_private_mount {
	int fd;
	char path[32]; /* of its root, for this process; "" if it could not be mounted */
};

/*
 * Mounts @type, such as "tracefs", read-only and attached nowhere, so the mount goes away with this
 * process even if that is killed. It needs root and Linux 5.2.
 */
void ks_private_mount_init(struct ks_private_mount *mount, const char *type);
void ks_private_mount_fini(struct ks_private_mount *mount);
