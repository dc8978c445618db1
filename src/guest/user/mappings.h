/* mappings.h - what a guest's task has mapped. The guest changes that while we read it. */
#pragma once
#include "guest/kernel/tasks.h"

/* This identifies a file. A struct file does not, since the next open() reuses it. */
struct ks_guest_inode {
	uint64_t gva;
	uint64_t version; /* changes when the file is rewritten, or the inode is reused */
	uint64_t cache_gva, size;
	uint32_t modified_ns;
};

/* Returns all zeroes if the inode cannot be read. */
struct ks_guest_inode ks_guest_inode_read(struct ks_guest_kernel *kernel, uint64_t gva);

struct ks_guest_mapping {
	uint64_t start, end, offset;
	uint64_t file_gva; /* 0 for anonymous memory */
	struct ks_guest_inode inode;
	bool is_code, is_vdso;
};

/* Translates @gva by the task's own page tables as they are now, or returns KS_NO_GPA. */
uint64_t ks_guest_task_translate(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
				 uint64_t gva);

/* Whether the task still runs the same program. */
bool ks_guest_task_is_unchanged(struct ks_guest_kernel *kernel, const struct ks_guest_task *task);

/* False if nothing is mapped at @gva, or the task has since ended or run another program. */
bool ks_guest_mapping_find(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			   uint64_t gva, struct ks_guest_mapping *out);

/* One mapping, or the gap between two. */
struct ks_guest_extent {
	uint64_t first, last;
	bool is_code;
};

/* Finds the extent that holds @gva. False if it cannot be read, or the task has changed. */
bool ks_guest_extent_find(struct ks_guest_kernel *kernel, const struct ks_guest_task *task,
			  uint64_t gva, struct ks_guest_extent *out);

/*
 * Reads a build-id through the task's page tables, for a file that has no page cache, as with DAX.
 * The result is empty if there is none, or the task has not touched the file's first page.
 */
struct ks_build_id ks_guest_mapping_build_id(struct ks_guest_kernel *kernel,
					     const struct ks_guest_task *task,
					     const struct ks_guest_mapping *mapping);
