#include "symbols/folder_index.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/map.h"
#include "base/parallel.h"
#include "base/text.h"
#include "symbols/elf_file.h"

/* A guest controls what the folder holds. These bound the scan's work and the index's memory. */
#define MAX_ENTRIES 2000000
#define MAX_PATH_BYTES ((size_t)16 << 20)
#define MAX_DEPTH 48

struct ks_folder_index {
	char *folder;
	pthread_mutex_t lock; /* for all that follows */
	pthread_cond_t ended;
	uint64_t deadline_ns; /* of the scan; 0 until it has started */
	enum ks_scan_state state;
	bool is_scanning, is_abandoned; /* whichever of thread and owner is last frees the index */
	struct ks_map by_id;		/* struct ks_indexed_files, by a hash of the build-id */
	struct ks_arena arena;
};

struct scan {
	struct ks_folder_index *index;
	struct ks_buf path;
	size_t entries, path_bytes;
	bool is_cut_short, has_stopped;
};

struct ks_folder_index *ks_folder_index_new(const char *folder)
{
	struct ks_folder_index *index = KS_NEW(struct ks_folder_index);
	pthread_condattr_t monotonic;

	index->folder = ks_strdup(folder);
	pthread_mutex_init(&index->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&index->ended, &monotonic);
	pthread_condattr_destroy(&monotonic);
	return index;
}

static void unlock_or_destroy(struct ks_folder_index *index)
{
	bool is_unused = index->is_abandoned && !index->is_scanning;

	pthread_mutex_unlock(&index->lock);
	if (!is_unused)
		return;
	pthread_cond_destroy(&index->ended);
	pthread_mutex_destroy(&index->lock);
	ks_map_fini(&index->by_id);
	ks_arena_fini(&index->arena);
	free(index->folder);
	free(index);
}

void ks_folder_index_free(struct ks_folder_index *index)
{
	if (!index)
		return;
	pthread_mutex_lock(&index->lock);
	index->is_abandoned = true;
	unlock_or_destroy(index);
}

/* A collision does no harm, since whoever opens a file checks its build-id. */
static uint64_t key_of(const struct ks_build_id *id)
{
	return XXH3_64bits(id->bytes, id->len);
}

static void add_file(struct scan *scan, const struct ks_elf *elf)
{
	struct ks_folder_index *index = scan->index;
	struct ks_build_id id = ks_elf_build_id(elf);
	const struct ks_elf_section *text = ks_elf_section_named(elf, ".text");
	bool has_code = !text || text->header.sh_type != SHT_NOBITS;
	bool has_symtab = ks_elf_has_symtab(elf);

	if (!id.len)
		return;
	pthread_mutex_lock(&index->lock);

	struct ks_indexed_files *files = ks_map_get(&index->by_id, key_of(&id));

	if (!files) {
		files = KS_ARENA_NEW(&index->arena, struct ks_indexed_files);
		ks_map_put(&index->by_id, key_of(&id), files);
	}

	const char *path = ks_arena_copy(&index->arena, scan->path.items, scan->path.len);

	scan->path_bytes += scan->path.len;
	if (has_code && (!files->image || !has_symtab))
		files->image = path;
	if (has_symtab && !files->debug)
		files->debug = path;
	pthread_mutex_unlock(&index->lock);
}

/* A guest's whole root holds its /proc and /sys, where reading is slow and can have effects. */
static bool is_kernel_interface(int folder, const char *name)
{
	const char *sign = !strcmp(name, "proc") ? "proc/self" : "sys/kernel";
	struct stat st;

	return (!strcmp(name, "proc") || !strcmp(name, "sys")) &&
	       !fstatat(folder, sign, &st, AT_SYMLINK_NOFOLLOW);
}

static bool must_stop(struct scan *scan)
{
	struct ks_folder_index *index = scan->index;

	pthread_mutex_lock(&index->lock);
	scan->has_stopped |= index->is_abandoned || ++scan->entries > MAX_ENTRIES ||
			     scan->path_bytes > MAX_PATH_BYTES ||
			     ks_clock_ns(CLOCK_MONOTONIC) > index->deadline_ns;
	pthread_mutex_unlock(&index->lock);
	return scan->has_stopped;
}

static void scan_folder(struct scan *scan, int fd, unsigned int depth);

static void scan_entry(struct scan *scan, int folder, const char *name, unsigned int depth)
{
	struct stat st;

	if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW))
		return;
	if (!S_ISDIR(st.st_mode)) {
		KS_AUTO(ks_elf)
		elf = st.st_size >= (off_t)sizeof(Elf32_Ehdr)
			      ? ks_elf_of_plain_file(ks_root_open_entry(folder, name, &st))
			      : NULL;

		if (elf)
			add_file(scan, elf);
	} else if (depth == MAX_DEPTH) {
		scan->is_cut_short = true;
	} else if (!is_kernel_interface(folder, name)) {
		scan_folder(scan,
			    openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
			    depth + 1);
	}
}

/* Takes over @fd, which may be negative. */
static void scan_folder(struct scan *scan, int fd, unsigned int depth)
{
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	size_t path_len = scan->path.len;

	if (!folder) {
		ks_auto_close(&fd);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(folder)) && !must_stop(scan);) {
		const char *name = entry->d_name;

		if (entry->d_type == DT_LNK || !strcmp(name, ".") || !strcmp(name, "..") ||
		    strchr(name, '/'))
			continue;
		ks_buf_format(&scan->path, "/%s", name);
		scan_entry(scan, fd, name, depth);
		scan->path.len = path_len;
	}
	closedir(folder);
}

static void *run_scan(void *context)
{
	struct ks_folder_index *index = context;
	struct scan scan = { .index = index };

	/* Only the folder itself may be a link, because the user chose it. */
	scan_folder(&scan, open(index->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC), 0);
	ks_buf_fini(&scan.path);
	pthread_mutex_lock(&index->lock);
	if (index->state == KS_SCAN_RUNNING)
		index->state = scan.is_cut_short || scan.has_stopped ? KS_SCAN_CUT_SHORT
								     : KS_SCAN_COMPLETE;
	index->is_scanning = false;
	pthread_cond_broadcast(&index->ended);
	unlock_or_destroy(index);
	return NULL;
}

static void start_scan(struct ks_folder_index *index)
{
	pthread_t thread;

	index->deadline_ns = ks_clock_ns(CLOCK_MONOTONIC) + KS_FOLDER_SCAN_SECONDS * KS_NS_PER_S;
	index->is_scanning = ks_thread_start(&thread, run_scan, index);
	if (index->is_scanning)
		pthread_detach(thread);
	else
		index->state = KS_SCAN_CUT_SHORT;
}

/* A scan that hangs in a call counts as ended once its time is up. */
static bool is_running(struct ks_folder_index *index)
{
	if (!index->deadline_ns || index->state != KS_SCAN_RUNNING)
		return false;
	if (ks_clock_ns(CLOCK_MONOTONIC) >= index->deadline_ns)
		index->state = KS_SCAN_CUT_SHORT;
	return index->state == KS_SCAN_RUNNING;
}

enum ks_scan_state ks_folder_index_wait(struct ks_folder_index *index, uint64_t deadline_ns)
{
	pthread_mutex_lock(&index->lock);
	if (!index->deadline_ns)
		start_scan(index);
	deadline_ns = KS_MIN(deadline_ns, index->deadline_ns);

	const struct timespec until = { (time_t)(deadline_ns / KS_NS_PER_S),
					(long)(deadline_ns % KS_NS_PER_S) };

	while (is_running(index) && ks_clock_ns(CLOCK_MONOTONIC) < deadline_ns)
		pthread_cond_timedwait(&index->ended, &index->lock, &until);
	is_running(index);

	enum ks_scan_state state = index->state;

	pthread_mutex_unlock(&index->lock);
	return state;
}

bool ks_folder_index_is_busy(struct ks_folder_index *index)
{
	if (!index)
		return false;
	pthread_mutex_lock(&index->lock);

	bool is_busy = is_running(index);

	pthread_mutex_unlock(&index->lock);
	return is_busy;
}

struct ks_indexed_files ks_folder_index_find(struct ks_folder_index *index,
					     const struct ks_build_id *id)
{
	pthread_mutex_lock(&index->lock);

	const struct ks_indexed_files *found = ks_map_get(&index->by_id, key_of(id));
	struct ks_indexed_files files = found ? *found : (struct ks_indexed_files){ 0 };

	pthread_mutex_unlock(&index->lock);
	return files;
}
