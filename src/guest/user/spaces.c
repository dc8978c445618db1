#include "guest/user/spaces.h"

#include <elf.h>

#include "guest/user/page_cache.h"
#include "guest/user/paths.h"

#define PAGE_SHIFT 12
#define KNOWN_PAGES 8192
#define MAX_REGIONS 1024
/* Each look-up walks the guest's memory, so this bounds how long a guest can delay a round. */
#define MAX_WALKS_PER_ROUND 2000
/* A known page stands for its mapping for this long. The guest may reclaim it for another file. */
#define PAGE_LIFE_NS (2 * KS_NS_PER_S)
/*
 * Where files take turns as fast as rounds do, the same one can be found twice with another in
 * between. Such a place counts as settled only after so many rounds without a change.
 */
#define CHURN_ROUNDS 16
/* The last samples of a process that has ended come within so many rounds. */
#define ENDED_ROUNDS 2

struct ks_guest_spaces {
	struct ks_guest_kernel *kernel;
	struct ks_guest_files *files;
	size_t max_spaces;
	struct ks_map by_task;
	KS_VEC(uint64_t) retiring; /* keys of that map, of spaces that have ended or are full */
	uint32_t space_count, walks;
	uint64_t region_count, round, now_ns;
	struct known_page {
		uint64_t key, gpa;
	} pages[KNOWN_PAGES];
};

struct ks_guest_spaces *ks_guest_spaces_new(struct ks_guest_kernel *kernel,
					    struct ks_guest_files *files, size_t max_spaces)
{
	struct ks_guest_spaces *spaces = KS_NEW(struct ks_guest_spaces);

	spaces->kernel = kernel;
	spaces->files = files;
	spaces->max_spaces = max_spaces;
	return spaces;
}

static void free_space(struct ks_guest_space *space)
{
	KS_VEC_FOR_EACH(region, &space->regions)
		free(*region);
	free(space->regions.items);
	free(space);
}

void ks_guest_spaces_forget(struct ks_guest_spaces *spaces)
{
	KS_MAP_FOR_EACH(slot, &spaces->by_task)
		free_space(slot->value);
	ks_map_fini(&spaces->by_task);
	spaces->retiring.len = 0;
	ks_guest_files_forget(spaces->files);
}

void ks_guest_spaces_unannounce(struct ks_guest_spaces *spaces)
{
	KS_MAP_FOR_EACH(slot, &spaces->by_task)
		KS_VEC_FOR_EACH(region, &((struct ks_guest_space *)slot->value)->regions)
			(*region)->is_announced = false;
}

void ks_guest_spaces_free(struct ks_guest_spaces *spaces)
{
	if (!spaces)
		return;
	ks_guest_spaces_forget(spaces);
	free(spaces->retiring.items);
	free(spaces);
}

void ks_guest_spaces_begin_round(struct ks_guest_spaces *spaces, uint64_t now_ns)
{
	size_t kept = 0;

	spaces->round++;
	spaces->now_ns = now_ns;
	spaces->walks = 0;
	if (spaces->by_task.len > spaces->max_spaces || ks_guest_files_are_many(spaces->files))
		ks_guest_spaces_forget(spaces);
	/* A later process may have the same pid and the same address for its mm_struct. */
	KS_VEC_FOR_EACH(key, &spaces->retiring) {
		const struct ks_guest_space *space = ks_map_get(&spaces->by_task, *key);

		if (space && space->ended_round &&
		    spaces->round < space->ended_round + ENDED_ROUNDS)
			spaces->retiring.items[kept++] = *key;
		else if (space)
			free_space(ks_map_remove(&spaces->by_task, *key));
	}
	spaces->retiring.len = kept;
}

static uint64_t key_of(const struct ks_guest_task *task)
{
	return ks_hash_pair(task->mm_gva,
			    ks_key_of_pair((uint32_t)task->pid, (uint32_t)task->exec_id));
}

struct ks_guest_space *ks_guest_spaces_get(struct ks_guest_spaces *spaces,
					   const struct ks_guest_task *task)
{
	struct ks_guest_space *space = ks_map_get(&spaces->by_task, key_of(task));

	if (!space) {
		space = KS_NEW(struct ks_guest_space);
		space->number = spaces->space_count++;
		ks_map_put(&spaces->by_task, key_of(task), space);
	}
	return space;
}

/* ---- What is mapped now ---- */

/* One address that is asked about. */
struct query {
	struct ks_guest_spaces *spaces;
	struct ks_guest_space *space;
	const struct ks_guest_task *task;
	uint64_t gva;
};

/* Whether both put the same bytes at any address that they share. Their bounds may differ. */
static bool has_same_content(const struct ks_guest_mapping *a, const struct ks_guest_mapping *b)
{
	if (!a->file_gva || !b->file_gva)
		return a->file_gva == b->file_gva && a->is_vdso == b->is_vdso;
	return a->inode.gva == b->inode.gva && a->inode.version == b->inode.version &&
	       a->start - a->offset == b->start - b->offset;
}

static bool is_same(const struct ks_guest_mapping *a, const struct ks_guest_mapping *b)
{
	return a->start == b->start && a->end == b->end && a->is_code == b->is_code &&
	       has_same_content(a, b);
}

static struct ks_guest_region *add_region(const struct query *query,
					  const struct ks_guest_mapping *mapping,
					  struct ks_guest_file *file)
{
	if (query->space->regions.len >= MAX_REGIONS)
		return NULL;

	struct ks_guest_region *region = KS_NEW(struct ks_guest_region);

	*region =
		(struct ks_guest_region){ *mapping, file, .serial = ++query->spaces->region_count };
	if (file)
		region->build_id = file->image->build_id;
	KS_VEC_PUSH(&query->space->regions, region);
	if (query->space->regions.len == MAX_REGIONS)
		KS_VEC_PUSH(&query->spaces->retiring, key_of(query->task));
	return region;
}

/* Returns NULL where the path is not resident, so that it is tried again. */
static struct ks_guest_region *add_mapping(const struct query *query,
					   const struct ks_guest_mapping *mapping)
{
	struct ks_guest_kernel *kernel = query->spaces->kernel;
	struct ks_guest_files *files = query->spaces->files;
	KS_SCOPED(ks_buf) path = { 0 };
	struct ks_guest_mapping again;

	if (!mapping->is_code || !mapping->file_gva)
		return add_region(query, mapping,
				  mapping->is_vdso ? ks_guest_files_vdso(files) : NULL);
	/* The process runs on, so the path may be that of a file which it has mapped since. */
	if (!ks_guest_file_path(kernel, mapping->file_gva, &path) ||
	    !ks_guest_mapping_find(kernel, query->task, query->gva, &again) ||
	    !is_same(mapping, &again))
		return NULL;

	struct ks_guest_region *region = add_region(
		query, mapping, ks_guest_files_get(files, &mapping->inode, ks_buf_text(&path)));

	if (region && !region->file->image->abi)
		region->build_id = ks_guest_mapping_build_id(kernel, query->task, mapping);
	return region;
}

static void unsettle(const struct query *query, struct ks_guest_region *region, uint64_t rounds)
{
	region->settled_round = KS_MAX(region->settled_round, query->spaces->round + rounds);
}

/* Notes that @region has taken the place of whatever it overlaps. */
static void displace_others(const struct query *query, struct ks_guest_region *region)
{
	uint64_t round = query->spaces->round;

	KS_VEC_FOR_EACH(item, &query->space->regions) {
		struct ks_guest_region *other = *item;

		if (other == region || !ks_guest_regions_overlap(other, region) ||
		    !other->is_mapped)
			continue;
		other->is_mapped = false;
		region->settled_round = KS_MAX(region->settled_round, other->settled_round);
		if (other->mapping.is_code && !has_same_content(&other->mapping, &region->mapping))
			unsettle(query, region, round - other->mapped_round > 1 ? 1 : CHURN_ROUNDS);
	}
	region->is_mapped = true;
	region->mapped_round = round;
}

static struct ks_guest_region *latest_at(const struct query *query)
{
	KS_VEC_FOR_EACH(region, &query->space->regions)
		if ((*region)->is_mapped && ks_guest_region_holds(*region, query->gva))
			return *region;
	return NULL;
}

static bool may_walk(const struct query *query)
{
	return !query->space->ended_round && query->spaces->walks++ < MAX_WALKS_PER_ROUND;
}

/*
 * Reads the mapping at the address once a round, and returns the region that was last seen there.
 * A region that was unmapped stays the answer until another takes its place.
 */
static struct ks_guest_region *look_up(const struct query *query)
{
	struct ks_guest_spaces *spaces = query->spaces;
	struct ks_guest_region *latest = latest_at(query), *region = NULL;
	struct ks_guest_mapping found;

	if ((latest && latest->looked_round == spaces->round) || !may_walk(query))
		return latest;
	if (!ks_guest_mapping_find(spaces->kernel, query->task, query->gva, &found)) {
		if (!ks_guest_task_is_unchanged(spaces->kernel, query->task)) {
			query->space->ended_round = spaces->round;
			KS_VEC_PUSH(&spaces->retiring, key_of(query->task));
		} else if (latest) {
			unsettle(query, latest, 1);
		}
		return latest;
	}
	KS_VEC_FOR_EACH(known, &query->space->regions)
		if (is_same(&(*known)->mapping, &found))
			region = *known;
	region = region ?: add_mapping(query, &found);
	if (!region) {
		/* The new mapping is unreadable, but the old one is known to be gone. */
		if (latest)
			unsettle(query, latest, 1);
		return latest;
	}
	if (!region->is_mapped)
		displace_others(query, region);
	region->looked_round = region->file_checked_round = spaces->round;
	region->looked_ns = spaces->now_ns;
	return region;
}

/* ---- What was mapped at the sample ---- */

/* All processes that map a file share its pages, so what one of them shows holds for the others. */
static uint64_t page_key(const struct ks_guest_region *region, uint64_t gva)
{
	const struct ks_guest_mapping *mapping = &region->mapping;

	if (!mapping->file_gva)
		return ks_hash_pair(region->serial, gva >> PAGE_SHIFT);
	return ks_hash_pair(ks_hash_pair(mapping->inode.gva, mapping->inode.version),
			    (gva - mapping->start + mapping->offset) >> PAGE_SHIFT);
}

/* Returns the physical page at which @region was seen to map the address, or 0. */
static uint64_t known_page(const struct query *query, const struct ks_guest_region *region)
{
	uint64_t key = page_key(region, query->gva);
	const struct known_page *page = &query->spaces->pages[key % KNOWN_PAGES];

	return page->key == key ? page->gpa : 0;
}

static void set_known_page(const struct query *query, const struct ks_guest_region *region,
			   uint64_t page_gpa)
{
	uint64_t key = page_key(region, query->gva);

	query->spaces->pages[key % KNOWN_PAGES] = (struct known_page){ key, page_gpa };
}

static bool is_settled(const struct query *query, const struct ks_guest_region *region)
{
	return query->spaces->round >= region->settled_round;
}

/* A file that is rewritten or deleted gives up its pages, and the next file may get the same. */
static bool keeps_its_pages(const struct query *query, struct ks_guest_region *region)
{
	struct ks_guest_spaces *spaces = query->spaces;
	const struct ks_guest_mapping *mapping = &region->mapping;

	if (spaces->now_ns - region->looked_ns >= PAGE_LIFE_NS)
		return false;
	if (region->file_checked_round != spaces->round &&
	    ks_guest_inode_read(spaces->kernel, mapping->inode.gva).version !=
		    mapping->inode.version)
		return false;
	region->file_checked_round = spaces->round;
	return true;
}

enum page_test { PAGE_UNKNOWN, PAGE_SAME, PAGE_OTHER };

/* Whether @region is seen to have the address in that page. Each page is looked up only once. */
static enum page_test test_page(const struct query *query, const struct ks_guest_region *region,
				uint64_t page_gpa)
{
	struct ks_guest_kernel *kernel = query->spaces->kernel;
	uint64_t known = known_page(query, region), round = query->spaces->round;
	struct ks_guest_mapping again;

	if (known == page_gpa)
		return PAGE_SAME;
	if (region->looked_round != round || !may_walk(query))
		return known ? PAGE_OTHER : PAGE_UNKNOWN;
	if (ks_guest_task_translate(kernel, query->task, query->gva) >> PAGE_SHIFT !=
	    page_gpa >> PAGE_SHIFT)
		return PAGE_OTHER;
	/* Where files take turns, the page may be that of one which has come since the look. */
	if ((region->settled_round || region->mapped_round == round) &&
	    (!ks_guest_mapping_find(kernel, query->task, query->gva, &again) ||
	     !is_same(&region->mapping, &again)))
		return PAGE_OTHER;
	set_known_page(query, region, page_gpa);
	return PAGE_SAME;
}

/* Finds a region of other content than @latest that was seen to map the address to that page. */
static struct ks_guest_region *earlier_with_page(const struct query *query,
						 const struct ks_guest_region *latest,
						 uint64_t page_gpa)
{
	struct ks_guest_region *found = NULL;

	KS_VEC_FOR_EACH(region, &query->space->regions)
		if (ks_guest_region_holds(*region, query->gva) &&
		    !has_same_content(&(*region)->mapping, &latest->mapping) &&
		    known_page(query, *region) == page_gpa)
			found = *region;
	return found;
}

static struct ks_guest_region_match find_by_page(const struct query *query, uint64_t page_gpa)
{
	struct ks_guest_region *latest = latest_at(query);

	if (latest && known_page(query, latest) == page_gpa && is_settled(query, latest) &&
	    keeps_its_pages(query, latest))
		return (struct ks_guest_region_match){ latest, true };
	latest = look_up(query);
	if (!latest)
		return (struct ks_guest_region_match){ 0 };

	struct ks_guest_region *earlier = earlier_with_page(query, latest, page_gpa);
	enum page_test test = test_page(query, latest, page_gpa);
	bool stayed = is_settled(query, latest);

	/* If both have had this page, then only the time tells them apart. */
	if (test == PAGE_SAME)
		return (struct ks_guest_region_match){ latest, stayed || !earlier };
	/* Anonymous pages are moved and copied often, so another page is no sign of change. */
	if (!earlier && !latest->mapping.file_gva)
		return (struct ks_guest_region_match){ latest, stayed };
	if (!earlier && test == PAGE_UNKNOWN)
		return (struct ks_guest_region_match){ latest, false };
	/* Another file has come and gone between two looks that both found this one. */
	if (stayed)
		unsettle(query, latest, CHURN_ROUNDS);
	return (struct ks_guest_region_match){ earlier ?: latest, earlier };
}

/* ---- What an ended process had mapped ---- */

/* Finds the file that had @page at the sample, and the sampled offset in that. */
static struct ks_guest_file *file_of_page(const struct query *query, struct ks_guest_page page,
					  uint64_t *offset)
{
	struct ks_guest_spaces *spaces = query->spaces;
	struct ks_guest_kernel *kernel = spaces->kernel;
	KS_SCOPED(ks_buf) path = { 0 };

	if (!page.inode_gva || spaces->walks++ >= MAX_WALKS_PER_ROUND)
		return NULL;

	struct ks_guest_inode inode = ks_guest_inode_read(kernel, page.inode_gva);

	if (!inode.cache_gva || inode.modified_ns != page.modified_ns ||
	    ks_page_cache_owner(kernel, page.gpa, offset) != inode.cache_gva)
		return NULL;

	struct ks_guest_file *file = ks_guest_files_by_inode(spaces->files, &inode);

	if (!file && ks_guest_inode_path(kernel, inode.gva, &path))
		file = ks_guest_files_get(spaces->files, &inode, ks_buf_text(&path));
	return file;
}

/* A loader maps a segment whole, so one page places all of it. */
static struct ks_guest_region *add_region_of_page(const struct query *query,
						  struct ks_guest_page page)
{
	uint64_t offset = 0;
	struct ks_guest_file *file = file_of_page(query, page, &offset);

	if (!file)
		return NULL;

	uint64_t first = offset >> PAGE_SHIFT << PAGE_SHIFT, size = 1 << PAGE_SHIFT;

	KS_VEC_FOR_EACH(segment, &file->image->segments)
		if (segment->type == PT_LOAD && offset - segment->offset < segment->size &&
		    offset - segment->offset <= query->gva && segment->size <= INT32_MAX) {
			first = segment->offset;
			size = segment->size;
		}

	uint64_t start = query->gva - (offset - first);
	/* The struct file is gone, so the inode's address only marks this as the mapping of a file.
	 */
	struct ks_guest_mapping mapping = { start,	     start + size, first,
					    file->inode.gva, file->inode,  .is_code = true };
	struct ks_guest_region *region = NULL;

	KS_VEC_FOR_EACH(known, &query->space->regions)
		if (ks_guest_region_holds(*known, query->gva) &&
		    has_same_content(&(*known)->mapping, &mapping))
			region = *known;
	region = region ?: add_region(query, &mapping, file);
	if (region && !region->is_mapped)
		displace_others(query, region);
	return region;
}

struct ks_guest_region_match ks_guest_spaces_find(struct ks_guest_spaces *spaces,
						  struct ks_guest_space *space,
						  const struct ks_guest_task *task, uint64_t gva,
						  struct ks_guest_page page)
{
	const struct query query = { spaces, space, task, gva };

	if (page.gpa) {
		struct ks_guest_region_match match =
			find_by_page(&query, page.gpa >> PAGE_SHIFT << PAGE_SHIFT);
		struct ks_guest_region *region = !match.is_certain && space->ended_round
							 ? add_region_of_page(&query, page)
							 : NULL;

		return region ? (struct ks_guest_region_match){ region, true } : match;
	}

	struct ks_guest_region *region = look_up(&query);

	/* An ended process cannot be looked at again, and is taken to have kept what it had. */
	return (struct ks_guest_region_match){
		region, region && is_settled(&query, region) &&
				(region->looked_round == spaces->round || space->ended_round)
	};
}
