#include "capture/host/private_mount.h"

#include <linux/mount.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/file.h"

void ks_private_mount_init(struct ks_private_mount *mount, const char *type)
{
	KS_AUTO_CLOSE int context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);

	*mount = (struct ks_private_mount){ 0 };
	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return;
	mount->fd = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
	if (mount->fd >= 0)
		snprintf(mount->path, sizeof(mount->path), "/proc/self/fd/%d", mount->fd);
}

void ks_private_mount_fini(struct ks_private_mount *mount)
{
	if (*mount->path)
		close(mount->fd);
	*mount = (struct ks_private_mount){ 0 };
}
