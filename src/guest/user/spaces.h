/*
 * spaces.h - which file a guest's process had mapped at an address when a sample was taken.
 *
 * Mappings are read in rounds, some time after the samples, and a process may have put another file
 * at the address in between. A sample that tells which physical page it ran in is matched to the
 * mapping that is seen to have that page. Any other address, such as a return address, gets a
 * mapping only if that has stayed in place. If the process has ended, the sampled page itself tells
 * its file.
 */
#pragma once
#include "guest/user/files.h"

/* One mapping that a process has, or had. */
struct ks_guest_region {
	struct ks_guest_mapping mapping;
	struct ks_guest_file *file; /* NULL unless it is code from a file, or the vdso */
	struct ks_build_id build_id;
	bool is_announced; /* for the caller's use; false in a new one */

	/* The rest belongs to spaces.c. */
	uint64_t serial;
	bool is_mapped; /* when the guest was last read */
	uint64_t mapped_round, looked_round, looked_ns, file_checked_round;
	uint64_t settled_round; /* from this round on, it counts as having stayed in place */
};

/* The address space of one process, from one exec to the next. */
struct ks_guest_space {
	uint32_t number;
	KS_VEC(struct ks_guest_region *) regions;
	uint64_t announced_ns; /* for the caller's use */
	uint64_t ended_round;  /* or 0 */
};

struct ks_guest_spaces;

/* About @max_spaces address spaces are kept at once. The arguments must outlive the result. */
struct ks_guest_spaces *ks_guest_spaces_new(struct ks_guest_kernel *kernel,
					    struct ks_guest_files *files, size_t max_spaces);
void ks_guest_spaces_free(struct ks_guest_spaces *spaces);
KS_DEFINE_AUTO(ks_guest_spaces)

/*
 * Begins a round, all of whose samples were taken since the round before began. This may free
 * spaces and regions that were handed out. A process then gets a space with a new number.
 */
void ks_guest_spaces_begin_round(struct ks_guest_spaces *spaces, uint64_t now_ns);

/* Frees all spaces, regions and files. Each process and file then gets a new number. */
void ks_guest_spaces_forget(struct ks_guest_spaces *spaces);

/* Clears each region's @is_announced. */
void ks_guest_spaces_unannounce(struct ks_guest_spaces *spaces);

struct ks_guest_space *ks_guest_spaces_get(struct ks_guest_spaces *spaces,
					   const struct ks_guest_task *task);

struct ks_guest_region_match {
	struct ks_guest_region *region; /* NULL if the process is not seen to have had any there */
	bool is_certain; /* there is a region, and no other can have been there at the sample */
};

/* Where an address lay at a sample. All zeroes stands for unknown. */
struct ks_guest_page {
	uint64_t gpa;
	uint64_t inode_gva;   /* of the file that had this page; 0 for anonymous memory */
	uint32_t modified_ns; /* of that file, which tells it from a later one with its inode */
};

/* @space is that of @task. */
struct ks_guest_region_match ks_guest_spaces_find(struct ks_guest_spaces *spaces,
						  struct ks_guest_space *space,
						  const struct ks_guest_task *task, uint64_t gva,
						  struct ks_guest_page page);

static inline bool ks_guest_region_holds(const struct ks_guest_region *region, uint64_t gva)
{
	return gva >= region->mapping.start && gva < region->mapping.end;
}

/* Returns the offset in the region's file of an address that it holds. */
static inline uint64_t ks_guest_region_offset(const struct ks_guest_region *region, uint64_t gva)
{
	return gva - region->mapping.start + region->mapping.offset;
}

static inline bool ks_guest_regions_overlap(const struct ks_guest_region *a,
					    const struct ks_guest_region *b)
{
	return a->mapping.start < b->mapping.end && b->mapping.start < a->mapping.end;
}
