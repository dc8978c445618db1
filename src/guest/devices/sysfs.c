#include "guest/devices/sysfs.h"

#define MAX_NODES 65536
#define MAX_DEPTH 32
#define NAME_BYTES 64

/* The low bits of a node's flags. */
enum { FOLDER = 1, LINK = 4, TYPE_MASK = 15 };

struct node {
	uint64_t name_gva, flags, left_gva, right_gva, children_gva, target_gva, object_gva;
};

struct nodes {
	struct node *items;
	size_t len, cap;
};

static void nodes_fini(struct nodes *nodes)
{
	free(nodes->items);
}

static bool read_node(struct ks_sysfs *sysfs, uint64_t gva, struct node *out)
{
	const __auto_type at = &sysfs->at->node;
	const uint32_t offsets[] = { at->name,	   at->flags,  at->left,  at->right,
				     at->children, at->target, at->object };
	uint64_t got[KS_ARRAY_LEN(offsets)];

	if (!sysfs->nodes_left || !ks_is_kernel_gva(gva) ||
	    !ks_vspace_members(&sysfs->kernel->space, gva, offsets, KS_ARRAY_LEN(offsets), got)) {
		sysfs->is_torn = true;
		return false;
	}
	sysfs->nodes_left--;
	*out = (struct node){ got[0], got[1] & TYPE_MASK, got[2], got[3], got[4], got[5], got[6] };
	return true;
}

static void add_child(struct ks_sysfs *sysfs, uint64_t rb_gva, struct nodes *out)
{
	struct node child;

	if (rb_gva && read_node(sysfs, rb_gva - sysfs->at->node.rb, &child))
		KS_VEC_PUSH(out, child);
}

/* A folder's children are in a red-black tree, which is ordered by a hash of their names. */
static void read_children(struct ks_sysfs *sysfs, const struct node *folder, struct nodes *out)
{
	if (folder->flags == FOLDER)
		add_child(sysfs, folder->children_gva, out);
	for (size_t done = 0; done < out->len; done++) {
		add_child(sysfs, out->items[done].left_gva, out);
		add_child(sysfs, out->items[done].right_gva, out);
	}
}

static bool enter(struct ks_sysfs *sysfs, struct node *node, const char *name, size_t len)
{
	KS_SCOPED(nodes) children = { 0 };
	char found[NAME_BYTES];

	read_children(sysfs, node, &children);
	KS_VEC_FOR_EACH(child, &children) {
		if (ks_vspace_string(&sysfs->kernel->space, child->name_gva, found,
				     sizeof(found)) == len &&
		    !strncmp(found, name, len)) {
			*node = *child;
			return true;
		}
	}
	return false;
}

static bool find_node(struct ks_sysfs *sysfs, const char *path, struct node *out)
{
	bool is_found = read_node(sysfs, sysfs->root_gva, out);

	while (is_found && *path) {
		size_t len = strcspn(path, "/");

		is_found = enter(sysfs, out, path, len);
		path += len + !!path[len];
	}
	return is_found;
}

static uint64_t object_of(struct ks_sysfs *sysfs, struct node node)
{
	if (node.flags == LINK && !read_node(sysfs, node.target_gva, &node))
		return 0;
	return ks_is_kernel_gva(node.object_gva) ? node.object_gva : 0;
}

uint64_t ks_sysfs_object(struct ks_sysfs *sysfs, const char *path)
{
	struct node node;

	return find_node(sysfs, path, &node) ? object_of(sysfs, node) : 0;
}

void ks_sysfs_list(struct ks_sysfs *sysfs, const char *path, struct ks_gvas *out)
{
	KS_SCOPED(nodes) children = { 0 };
	struct node folder;

	if (find_node(sysfs, path, &folder))
		read_children(sysfs, &folder, &children);
	KS_VEC_FOR_EACH(child, &children) {
		uint64_t gva = child->flags & (FOLDER | LINK) ? object_of(sysfs, *child) : 0;

		if (gva)
			KS_VEC_PUSH(out, gva);
	}
}

/* The loopback interface is the one device that can be reached from the first task. */
bool ks_sysfs_init(struct ks_sysfs *sysfs, struct ks_guest_kernel *kernel,
		   const struct ks_device_members *at)
{
	uint64_t gva = ks_guest_pointer(kernel, kernel->at.init_task, at->task_namespaces);

	*sysfs = (struct ks_sysfs){ kernel, at, .nodes_left = MAX_NODES };
	if (!KS_HAS_MEMBERS(at->net.device, at->node.name, at->node.flags, at->node.rb,
			    at->node.children, at->node.target, at->node.object))
		return false;
	gva = ks_guest_pointer(kernel, gva, at->net_namespace);
	gva = ks_guest_pointer(kernel, gva, at->loopback);
	gva = gva ? ks_guest_pointer(kernel, gva + at->net.device, at->device.node) : 0;
	for (int depth = 0; gva && depth < MAX_DEPTH; depth++) {
		sysfs->root_gva = gva;
		gva = ks_guest_pointer(kernel, gva, at->node.parent);
	}
	return sysfs->root_gva && !gva;
}
