/* files.c - file, inode, dentry and mount, from the programs that processes have mapped. */
#include <sys/stat.h>

#include "guest/kernel/infer/inference.h"

#define MAX_FILES 24
#define FILE_BYTES 256
#define INODE_BYTES 768
/* An inode's pointers to its super block and its page cache come within so many bytes. */
#define INODE_HEAD_BYTES 96
#define DENTRY_BYTES 256
#define DENTRY_HEAD_BYTES 128
#define MOUNT_BYTES 256
#define SUPER_BYTES 1024
#define MAX_DEPTH 64
#define VM_EXEC 0x4

/* ---- The inode ---- */

/* An inode holds its own page cache and points to it. That begins with a pointer back. */
static enum ks_evidence is_own_cache(struct ks_inference *inference,
				     const struct ks_instance *inode, uint32_t at)
{
	uint64_t cache = ks_word_at(inode, at);

	return ks_confirms_if(cache > inode->gva && cache < inode->gva + INODE_BYTES &&
			      ks_peek(inference, cache) == inode->gva);
}

static enum ks_evidence points_to_inode(struct ks_inference *inference,
					const struct ks_instance *instance, uint32_t at)
{
	uint64_t gva = ks_word_at(instance, at);

	if (!ks_is_pointer(gva))
		return KS_REFUTES;
	return ks_confirms_if(
		ks_has_member(inference, gva, ks_words(0, INODE_HEAD_BYTES), is_own_cache));
}

static enum ks_evidence is_cache_of_file(struct ks_inference *inference,
					 const struct ks_instance *file, uint32_t at)
{
	uint64_t cache = ks_word_at(file, at),
		 inode = ks_word_at(file, inference->layout.file.inode);

	if (!ks_is_pointer(cache))
		return KS_REFUTES;
	return ks_confirms_if(cache - inode < INODE_BYTES && ks_peek(inference, cache) == inode);
}

/* The inode's number, its count of links and a device number, which is 0, come before its size. */
enum { INODE_MODE = 0, NUMBER_TO_SIZE = 16 };

static enum ks_evidence is_size(struct ks_inference *inference, const struct ks_instance *inode,
				uint32_t at)
{
	const __auto_type of_vma = &inference->layout.vma;
	const struct ks_instance *vma = inode->owner->owner;
	unsigned int shift = inference->kernel->space.paging->page_shift;
	uint64_t pages = (ks_word_at(vma, of_vma->end) - ks_word_at(vma, of_vma->start)) >> shift;
	uint64_t last_page = ks_word_at(vma, of_vma->page_offset) + pages - 1;
	uint64_t size = ks_word_at(inode, at), number = ks_word_at(inode, at - NUMBER_TO_SIZE);

	if (!S_ISREG(ks_int_at(inode, INODE_MODE)))
		return KS_NO_EVIDENCE;
	if (ks_is_kernel_gva(size) || ks_word_at(inode, at - 8) > UINT16_MAX)
		return KS_REFUTES;
	return ks_confirms_if(last_page && size > last_page << shift && number &&
			      !ks_is_pointer(number));
}

/*
 * The times of access, modification and change follow the size. From Linux 6.11 they are three
 * counts of seconds and then three of nanoseconds, and before that three pairs. Any time after 2001
 * is too large to be nanoseconds.
 */
static enum ks_evidence are_times_apart(struct ks_inference *inference KS_UNUSED,
					const struct ks_instance *inode, uint32_t at)
{
	if (ks_int_at(inode, at + 24) >= KS_NS_PER_S || ks_int_at(inode, at + 28) >= KS_NS_PER_S)
		return KS_REFUTES;
	return ks_confirms_if(ks_word_at(inode, at + 8) >= KS_NS_PER_S ||
			      ks_int_at(inode, at + 28));
}

static enum ks_evidence are_times_paired(struct ks_inference *inference KS_UNUSED,
					 const struct ks_instance *inode, uint32_t at)
{
	if (ks_word_at(inode, at + 8) >= KS_NS_PER_S || ks_word_at(inode, at + 24) >= KS_NS_PER_S)
		return KS_REFUTES;
	/* The top bit of the last count of nanoseconds is a flag. */
	return ks_confirms_if((ks_int_at(inode, at + 32) & INT32_MAX) >= KS_NS_PER_S);
}

static void find_times(struct ks_inference *inference)
{
	const __auto_type at = &inference->layout.inode;
	struct ks_offsets after_size = ks_words(ks_beside(at->size, 8), 8);
	uint32_t apart = ks_only_offset(inference, &inference->inodes, after_size, are_times_apart);
	uint32_t paired =
		ks_only_offset(inference, &inference->inodes, after_size, are_times_paired);

	if (KS_HAS_MEMBERS(apart) == KS_HAS_MEMBERS(paired))
		return;
	at->modified_s = KS_HAS_MEMBERS(apart) ? apart + 8 : paired + 16;
	at->modified_ns = KS_HAS_MEMBERS(apart) ? apart + 28 : paired + 24;
}

/* ---- The dentry ---- */

/* The name's length comes before the pointer to it. */
static enum ks_evidence is_name(struct ks_inference *inference, const struct ks_instance *dentry,
				uint32_t at)
{
	uint32_t len = ks_int_at(dentry, at - 4);
	char name[256];

	if (!len || len >= sizeof(name))
		return KS_REFUTES;
	return ks_confirms_if(
		ks_peek_string(inference, ks_word_at(dentry, at), name, sizeof(name)) == len);
}

/* A file's mount comes before its dentry, and begins with the dentry of its root. */
static enum ks_evidence is_dentry(struct ks_inference *inference, const struct ks_instance *file,
				  uint32_t at)
{
	uint64_t mount = ks_word_at(file, at - 8), dentry = ks_word_at(file, at);
	struct ks_offsets head = ks_words(8, DENTRY_HEAD_BYTES);

	if (!ks_is_pointer(mount) || !ks_is_pointer(dentry))
		return KS_REFUTES;
	return ks_confirms_if(ks_has_member(inference, dentry, head, is_name) &&
			      ks_has_member(inference, ks_peek(inference, mount), head, is_name));
}

/* Follows the pointers at @at from @gva on. Returns the struct that points to itself, or 0. */
static uint64_t root_of(struct ks_inference *inference, uint64_t gva, uint32_t at)
{
	for (int depth = 0; ks_is_pointer(gva) && depth < MAX_DEPTH; depth++) {
		uint64_t parent = ks_peek(inference, gva + at);

		if (parent == gva)
			return gva;
		gva = parent;
	}
	return 0;
}

static enum ks_evidence is_parent(struct ks_inference *inference,
				  const struct ks_instance *instance, uint32_t at)
{
	uint64_t parent = ks_word_at(instance, at);

	return ks_is_pointer(parent) ? ks_confirms_if(root_of(inference, parent, at)) : KS_REFUTES;
}

/* The inode's list of names leads into a dentry, which points back to the list's head. */
static enum ks_evidence are_aliases(struct ks_inference *inference, const struct ks_instance *inode,
				    uint32_t at)
{
	uint64_t dentry = ks_word_at(inode->owner, inference->layout.file.dentry);
	uint64_t node = ks_word_at(inode, at);

	if (node - dentry >= DENTRY_BYTES || ks_peek(inference, node + 8) != inode->gva + at)
		return KS_NO_EVIDENCE;
	inference->layout.dentry.alias = (uint32_t)(node - dentry);
	return KS_CONFIRMS;
}

/* ---- The mount ---- */

/* A struct mount has its parent and its mount point, and then the part that files point to. */
enum { PARENT_TO_INNER = 16, POINT_TO_INNER = 8, INNER_SUPER = 8 };

static enum ks_evidence is_inner_mount(struct ks_inference *inference,
				       const struct ks_instance *file, uint32_t at)
{
	uint64_t inner = ks_word_at(file, inference->layout.file.mount);
	uint64_t top = root_of(inference, inner - at, at - PARENT_TO_INNER);
	uint64_t root = ks_peek(inference, top + at);

	/* The topmost mount has its own root for a mount point. */
	return ks_confirms_if(root && root == ks_peek(inference, top + at - POINT_TO_INNER) &&
			      root == ks_peek(inference, root + inference->layout.dentry.parent));
}

static enum ks_evidence is_super(struct ks_inference *inference, const struct ks_instance *inode,
				 uint32_t at)
{
	uint64_t inner = ks_word_at(inode->owner, inference->layout.file.mount);
	uint64_t super = ks_word_at(inode, at);

	return ks_is_pointer(super)
		       ? ks_confirms_if(super == ks_peek(inference, inner + INNER_SUPER))
		       : KS_REFUTES;
}

/* Before Linux 6.18 this is the head of a list through the mounts. Now it points to the first. */
static enum ks_evidence are_mounts(struct ks_inference *inference, const struct ks_instance *super,
				   uint32_t at)
{
	struct ks_guest_layout *layout = &inference->layout;
	uint64_t mount = ks_word_at(super->owner->owner, layout->file.mount) - layout->mount.inner;
	uint64_t first = ks_word_at(super, at);

	if (first == mount)
		return KS_CONFIRMS;
	if (first - mount >= MOUNT_BYTES || ks_peek(inference, first + 8) != super->gva + at)
		return KS_NO_EVIDENCE;
	layout->mount.instance = (uint32_t)(first - mount);
	return KS_CONFIRMS;
}

static void find_mount(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	const __auto_type at = &layout->mount;
	struct ks_instances supers = ks_instances_new(inference, MAX_FILES, SUPER_BYTES);

	at->inner = at->root = ks_only_offset(inference, &inference->files,
					      ks_words(PARENT_TO_INNER, 64), is_inner_mount);
	at->parent = ks_beside(at->inner, -PARENT_TO_INNER);
	at->point = ks_beside(at->inner, -POINT_TO_INNER);
	at->super = ks_beside(at->inner, INNER_SUPER);
	layout->inode.super = ks_only_offset(inference, &inference->inodes,
					     ks_words(0, INODE_HEAD_BYTES), is_super);
	ks_instances_follow(inference, &supers, &inference->inodes, layout->inode.super);
	layout->super_mounts =
		ks_only_offset(inference, &supers, ks_words(0, SUPER_BYTES), are_mounts);
	if (!KS_HAS_MEMBERS(layout->super_mounts))
		at->instance = KS_BTF_ABSENT;
}

static void find_path(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	const __auto_type at = &layout->dentry;
	struct ks_instances dentries = ks_instances_new(inference, MAX_FILES, DENTRY_HEAD_BYTES);

	layout->file.dentry =
		ks_first_offset(inference, &inference->files, ks_words(8, FILE_BYTES), is_dentry);
	layout->file.mount = ks_beside(layout->file.dentry, -8);
	ks_instances_follow(inference, &dentries, &inference->files, layout->file.dentry);
	at->name = ks_only_offset(inference, &dentries, ks_words(8, DENTRY_HEAD_BYTES), is_name);
	at->inode = ks_only_offset(inference, &dentries, ks_words(at->name, 32), points_to_inode);
	if (KS_HAS_MEMBERS(at->name))
		at->parent = ks_only_offset(inference, &dentries, ks_words(0, at->name), is_parent);
	if (!KS_HAS_MEMBERS(at->parent))
		return;
	layout->inode.aliases = ks_only_offset(inference, &inference->inodes,
					       ks_words(0, INODE_BYTES), are_aliases);
	if (!KS_HAS_MEMBERS(layout->inode.aliases))
		at->alias = KS_BTF_ABSENT;
	find_mount(inference);
}

bool ks_infer_files(struct ks_inference *inference)
{
	struct ks_guest_layout *layout = &inference->layout;
	struct ks_instances *files = &inference->files, *inodes = &inference->inodes;
	const __auto_type at = &layout->inode;

	*files = ks_instances_new(inference, MAX_FILES, FILE_BYTES);
	*inodes = ks_instances_new(inference, MAX_FILES, INODE_BYTES);
	KS_VEC_FOR_EACH(vma, &inference->vmas)
		if (ks_word_at(vma, layout->vma.flags) & VM_EXEC)
			ks_instances_add(inference, files, ks_word_at(vma, layout->vma.file), vma);
	layout->file.inode =
		ks_first_offset(inference, files, ks_words(0, FILE_BYTES), points_to_inode);
	ks_instances_follow(inference, inodes, files, layout->file.inode);
	at->cache = ks_only_offset(inference, inodes, ks_words(0, INODE_HEAD_BYTES), is_own_cache);
	if (!KS_HAS_MEMBERS(at->cache))
		return false;
	layout->cache.host = 0;
	layout->file.cache =
		ks_first_offset(inference, files, ks_words(0, FILE_BYTES), is_cache_of_file);
	at->size = ks_only_offset(inference, inodes, ks_words(at->cache + 8 + NUMBER_TO_SIZE, 32),
				  is_size);
	at->number = ks_beside(at->size, -NUMBER_TO_SIZE);
	find_times(inference);
	find_path(inference);
	return true;
}
