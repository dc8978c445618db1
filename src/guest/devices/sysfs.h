/*
 * sysfs.h - walks the tree behind a guest's /sys. It leads to every device, interrupt and module's
 * BTF without any variable of the kernel but init_task, and its paths are a stable interface.
 */
#pragma once
#include "guest/devices/members.h"

struct ks_sysfs {
	struct ks_guest_kernel *kernel;
	const struct ks_device_members *at;
	uint64_t root_gva;
	size_t nodes_left; /* bounds the work that a hostile tree can cause */
	bool is_torn;	   /* some node could not be read */
};

struct ks_gvas {
	uint64_t *items;
	size_t len, cap;
};

static inline void ks_gvas_fini(struct ks_gvas *list)
{
	free(list->items);
}

/* Returns whether the tree was found. @kernel and @at are borrowed. */
bool ks_sysfs_init(struct ks_sysfs *sysfs, struct ks_guest_kernel *kernel,
		   const struct ks_device_members *at);

/*
 * These give what a node stands for: a kobject for a folder or a link to one, and an attribute for
 * a file. A struct device begins with its kobject. @path is such as "class/net".
 */
uint64_t ks_sysfs_object(struct ks_sysfs *sysfs, const char *path);
/* Appends the objects of the folders and links in the folder @path. */
void ks_sysfs_list(struct ks_sysfs *sysfs, const char *path, struct ks_gvas *out);
