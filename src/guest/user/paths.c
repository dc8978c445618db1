#include "guest/user/paths.h"

#define MAX_PARTS 128
#define MAX_PATH_BYTES 4000
#define MAX_NAME_BYTES 256

/* The gvas of the names in a path, from the last to the first. */
struct parts {
	uint64_t names[MAX_PARTS];
	size_t count;
};

static bool join(struct ks_guest_kernel *kernel, struct parts *parts, struct ks_buf *out)
{
	char name[MAX_NAME_BYTES];
	size_t start = out->len;

	while (parts->count) {
		/* The path is later opened below a folder of the user's, and must not leave it. */
		if (!ks_vspace_string(&kernel->space, parts->names[--parts->count], name,
				      sizeof(name)) ||
		    strchr(name, '/') || !strcmp(name, "..") || out->len - start > MAX_PATH_BYTES)
			return false;
		ks_buf_format(out, "/%s", name);
	}
	return true;
}

/* Climbs from @dentry to the root, across mounts. With no @mount it stops at its file system's. */
static bool dentry_path(struct ks_guest_kernel *kernel, uint64_t dentry, uint64_t mount,
			struct ks_buf *out)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;
	struct parts parts = { .count = 0 };

	if (!KS_HAS_MEMBERS(layout->dentry.parent, layout->dentry.name, layout->mount.root))
		return false;
	for (int steps = 0; dentry && steps < MAX_PARTS; steps++) {
		uint64_t parent = ks_vspace_u64(space, dentry + layout->dentry.parent);

		if (mount && dentry == ks_vspace_u64(space, mount + layout->mount.root)) {
			parent = ks_vspace_u64(space, mount + layout->mount.parent);
			if (parent == mount)
				return parts.count && join(kernel, &parts, out);
			dentry = ks_vspace_u64(space, mount + layout->mount.point);
			mount = parent;
			continue;
		}
		/* A root counts as a name only for a file that is in no folder, such as a memfd. */
		if (parent != dentry || !parts.count)
			parts.names[parts.count++] =
				ks_vspace_u64(space, dentry + layout->dentry.name);
		if (parent == dentry)
			return join(kernel, &parts, out);
		dentry = parent;
	}
	return false;
}

bool ks_guest_file_path(struct ks_guest_kernel *kernel, uint64_t file_gva, struct ks_buf *out)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;

	return KS_HAS_MEMBERS(layout->file.dentry, layout->file.mount) &&
	       dentry_path(kernel, ks_vspace_u64(space, file_gva + layout->file.dentry),
			   ks_vspace_u64(space, file_gva + layout->file.mount) -
				   layout->mount.inner,
			   out);
}

/* From Linux 6.18 a super block points to its mounts. Before, it has the head of their list. */
static uint64_t first_mount(struct ks_guest_kernel *kernel, uint64_t inode_gva)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;

	if (!KS_HAS_MEMBERS(layout->inode.super, layout->super_mounts, layout->mount.super))
		return 0;

	uint64_t super = ks_vspace_u64(space, inode_gva + layout->inode.super);
	uint64_t mount = ks_vspace_u64(space, super + layout->super_mounts);

	if (KS_HAS_MEMBERS(layout->mount.instance))
		mount -= layout->mount.instance;
	return ks_vspace_u64(space, mount + layout->mount.super) == super ? mount : 0;
}

bool ks_guest_inode_path(struct ks_guest_kernel *kernel, uint64_t inode_gva, struct ks_buf *out)
{
	const struct ks_guest_layout *layout = &kernel->layout;
	struct ks_vspace *space = &kernel->space;

	if (!KS_HAS_MEMBERS(layout->inode.aliases, layout->dentry.alias, layout->dentry.inode))
		return false;

	uint64_t dentry =
		ks_vspace_u64(space, inode_gva + layout->inode.aliases) - layout->dentry.alias;

	return ks_vspace_u64(space, dentry + layout->dentry.inode) == inode_gva &&
	       dentry_path(kernel, dentry, first_mount(kernel, inode_gva), out);
}

bool ks_guest_cgroup_path(struct ks_guest_kernel *kernel, uint64_t cgroup_gva, struct ks_buf *out)
{
	const __auto_type at = &kernel->layout.cgroup;
	struct ks_vspace *space = &kernel->space;
	struct parts parts = { .count = 0 };

	if (!KS_HAS_MEMBERS(at->node, at->node_parent, at->node_name))
		return false;
	for (uint64_t node = ks_vspace_u64(space, cgroup_gva + at->node), links[2];
	     parts.count < MAX_PARTS &&
	     ks_vspace_members(space, node, (uint32_t[]){ at->node_parent, at->node_name }, 2,
			       links);
	     node = links[0]) {
		if (links[0]) {
			parts.names[parts.count++] = links[1];
			continue;
		}
		if (!parts.count)
			ks_buf_u8(out, '/');
		return join(kernel, &parts, out);
	}
	return false;
}
