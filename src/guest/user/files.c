#include "guest/user/files.h"

#include <xxhash.h>

#include "guest/user/page_cache.h"

#define BLOCK_BYTES 4096
#define CACHED_BLOCKS 1024
#define CACHED_LEAVES 32
/* A guest can delay a round by at most this many reads. Whatever is beyond counts as a hole. */
#define MAX_READS_PER_ROUND 4096
/*
 * Bytes that are cached cost time too, and so do those that are unpacked or written. Each read
 * counts as its size plus the second number.
 */
#define MAX_WORK_PER_ROUND ((uint64_t)48 << 20)
#define WORK_OF_READ 16
#define MAX_FILES 4096
#define MAX_COPIES 64
#define MAX_TABLES_BYTES ((size_t)24 << 20)
#define MAX_VDSO_BYTES ((uint64_t)1 << 20)

struct block {
	uint32_t file_number;
	uint64_t offset;
	uint64_t missed_round; /* 0 if its bytes were read */
	uint8_t *bytes;	       /* NULL until then, so that a guest costs only what it has shown */
};

struct ks_guest_files {
	struct ks_guest_kernel *kernel;
	ks_copy_finder *find_copy;
	void *context;

	KS_VEC(struct ks_guest_file *) all;
	struct ks_map by_inode, by_inode_and_path;
	struct ks_guest_file *vdso;
	uint64_t vdso_gva, round, work;
	uint32_t last_number, reads, copies;
	struct ks_xarray_leaf leaves[CACHED_LEAVES]; /* of this round */
	struct block blocks[CACHED_BLOCKS];
	uint8_t *spare; /* room for the next block that is read into a slot which has none */
};

struct ks_guest_files *ks_guest_files_new(struct ks_guest_kernel *kernel, ks_copy_finder *find_copy,
					  void *context)
{
	struct ks_guest_files *files = KS_NEW(struct ks_guest_files);

	files->kernel = kernel;
	files->find_copy = find_copy;
	files->context = context;
	files->round = 1;
	return files;
}

void ks_guest_files_forget(struct ks_guest_files *files)
{
	KS_VEC_FOR_EACH(file, &files->all) {
		ks_functions_free((*file)->functions);
		ks_image_free((*file)->image);
		ks_elf_free((*file)->copy);
		ks_map_fini(&(*file)->logged);
		free((*file)->path);
		free(*file);
	}
	files->all.len = 0;
	files->vdso = NULL;
	files->copies = 0;
	ks_map_fini(&files->by_inode);
	ks_map_fini(&files->by_inode_and_path);
}

void ks_guest_files_free(struct ks_guest_files *files)
{
	if (!files)
		return;
	ks_guest_files_forget(files);
	for (size_t i = 0; i < CACHED_BLOCKS; i++)
		free(files->blocks[i].bytes);
	free(files->spare);
	free(files->all.items);
	free(files);
}

void ks_guest_files_clear_logged(struct ks_guest_files *files)
{
	KS_VEC_FOR_EACH(file, &files->all)
		ks_map_fini(&(*file)->logged);
}

bool ks_guest_files_are_many(const struct ks_guest_files *files)
{
	return files->all.len > MAX_FILES;
}

/* ---- Reading ---- */

static bool read_from_guest(const struct ks_guest_file *file, uint64_t offset, void *to)
{
	struct ks_guest_files *files = file->files;
	struct ks_guest_kernel *kernel = files->kernel;

	if (!file->inode.gva)
		return ks_vspace_read(&kernel->space, files->vdso_gva + offset, to, BLOCK_BYTES);

	uint64_t hash = ks_hash_pair(file->number, offset / BLOCK_BYTES / KS_XARRAY_MAX_SLOTS);

	/* The guest may have rewritten the file, or given its inode to another. */
	return ks_page_cache_read(kernel, file->inode.cache_gva, offset, to, BLOCK_BYTES,
				  &files->leaves[hash % CACHED_LEAVES]) &&
	       ks_guest_inode_read(kernel, file->inode.gva).version == file->inode.version;
}

static const uint8_t *block_at(const struct ks_guest_file *file, uint64_t offset)
{
	struct ks_guest_files *files = file->files;
	struct block *block = &files->blocks[ks_hash_pair(file->number, offset) % CACHED_BLOCKS];

	if (block->file_number != file->number || block->offset != offset ||
	    (block->missed_round && block->missed_round != files->round)) {
		if (files->reads++ >= MAX_READS_PER_ROUND)
			return NULL;
		block->file_number = file->number;
		block->offset = offset;
		files->spare = files->spare ?: ks_realloc(NULL, BLOCK_BYTES, 1);
		block->missed_round = read_from_guest(file, offset, block->bytes ?: files->spare)
					      ? 0
					      : files->round;
		if (!block->missed_round && !block->bytes)
			block->bytes = KS_TAKE(files->spare);
	}
	return block->missed_round ? NULL : block->bytes;
}

/* Stripping keeps a file's build-id but moves its last parts, so a copy must have its size too. */
static bool read_from_copy(struct ks_guest_file *file, uint64_t offset, void *to, size_t size)
{
	struct ks_guest_files *files = file->files;

	if (files->round >= file->copy_round && files->find_copy && files->copies < MAX_COPIES &&
	    file->image && file->image->build_id.len) {
		bool ask_again = false;

		file->copy = files->find_copy(files->context, file->path, &file->image->build_id,
					      &ask_again);
		file->copy_round = ask_again ? files->round + 1 : UINT64_MAX;
		if (file->copy && ks_elf_size(file->copy) != file->inode.size)
			ks_elf_free(KS_TAKE(file->copy));
		files->copies += !!file->copy;
	}
	return file->copy && ks_elf_read(file->copy, offset, to, size);
}

void ks_guest_file_charge(struct ks_guest_file *file, uint64_t bytes)
{
	file->files->work += bytes;
}

static bool read_file(void *context, uint64_t offset, void *to, size_t size)
{
	struct ks_guest_file *file = context;

	if (file->files->work > MAX_WORK_PER_ROUND)
		return false;
	ks_guest_file_charge(file, WORK_OF_READ + size);
	file->used_round = file->files->round;
	for (size_t done = 0, len; done < size; done += len, offset += len) {
		const uint8_t *block = block_at(file, offset - offset % BLOCK_BYTES);
		uint8_t *part = (uint8_t *)to + done;

		len = KS_MIN(size - done, BLOCK_BYTES - offset % BLOCK_BYTES);
		if (block)
			memcpy(part, block + offset % BLOCK_BYTES, len);
		else if (!read_from_copy(file, offset, part, len))
			return false;
	}
	return true;
}

/* ---- The table ---- */

static struct ks_guest_file *add_file(struct ks_guest_files *files,
				      const struct ks_guest_inode *inode, const char *path)
{
	struct ks_guest_file *file = KS_NEW(struct ks_guest_file);

	*file = (struct ks_guest_file){ ++files->last_number, ks_strdup(path), *inode,
					.files = files };
	file->image = ks_image_new((struct ks_image_source){ read_file, file, inode->size });
	KS_VEC_PUSH(&files->all, file);
	return file;
}

struct ks_guest_file *ks_guest_files_by_inode(const struct ks_guest_files *files,
					      const struct ks_guest_inode *inode)
{
	return ks_map_get(&files->by_inode, ks_hash_pair(inode->gva, inode->version));
}

struct ks_guest_file *ks_guest_files_by_number(const struct ks_guest_files *files, uint32_t number)
{
	size_t later = files->last_number - number;

	return later < files->all.len ? files->all.items[files->all.len - 1 - later] : NULL;
}

/* Hard links are one inode, but each is shown by its own name. */
struct ks_guest_file *ks_guest_files_get(struct ks_guest_files *files,
					 const struct ks_guest_inode *inode, const char *path)
{
	uint64_t inode_key = ks_hash_pair(inode->gva, inode->version);
	uint64_t key = ks_hash_pair(inode_key, XXH3_64bits(path, strlen(path)));
	struct ks_guest_file *file = ks_map_get(&files->by_inode_and_path, key);

	if (!file) {
		file = add_file(files, inode, path);
		ks_map_put(&files->by_inode_and_path, key, file);
		ks_map_put(&files->by_inode, inode_key, file);
	}
	return file;
}

/* The kernel's image holds the vdso. On x86-64 a struct starts with its address and size. */
struct ks_guest_file *ks_guest_files_vdso(struct ks_guest_files *files)
{
	struct ks_guest_kernel *kernel = files->kernel;
	const struct ks_known_symbols *at = &kernel->at;

	if (files->vdso)
		return files->vdso;

	uint64_t size = at->vdso_image ? ks_guest_variable(kernel, at->vdso_image + 8)
				       : at->vdso_end - at->vdso_start;

	files->vdso_gva = ks_guest_variable(kernel, at->vdso_image) ?: at->vdso_start;
	return files->vdso = add_file(
		       files, &(struct ks_guest_inode){ .size = KS_MIN(size, MAX_VDSO_BYTES) },
		       KS_VDSO_PATH);
}

bool ks_guest_file_function(struct ks_guest_file *file, uint64_t offset, struct ks_function *out)
{
	uint64_t unpacked_bytes = file->image->unpacked_bytes;

	file->functions = file->functions ?: ks_functions_new(file->image);
	file->used_round = file->files->round;

	bool is_found = ks_functions_find(file->functions, offset, out);

	ks_guest_file_charge(file, file->image->unpacked_bytes - unpacked_bytes);
	return is_found;
}

static size_t tables_bytes(const struct ks_guest_file *file)
{
	return (file->functions ? ks_functions_bytes(file->functions) : 0) +
	       ks_image_tables_bytes(file->image) + file->logged.cap * sizeof(*file->logged.slots);
}

/* Drops the tables that were used longest ago, until the rest are within the limit. */
static void limit_memory(struct ks_guest_files *files)
{
	size_t bytes = 0;

	KS_VEC_FOR_EACH(file, &files->all)
		bytes += tables_bytes(*file);
	while (bytes > MAX_TABLES_BYTES) {
		struct ks_guest_file *oldest = NULL;

		KS_VEC_FOR_EACH(file, &files->all)
			if ((!oldest || (*file)->used_round < oldest->used_round) &&
			    tables_bytes(*file))
				oldest = *file;
		if (!oldest)
			return;
		bytes -= tables_bytes(oldest);
		ks_functions_free(KS_TAKE(oldest->functions));
		ks_image_drop_tables(oldest->image);
		ks_map_fini(&oldest->logged);
	}
}

void ks_guest_files_begin_round(struct ks_guest_files *files, bool retry)
{
	/* Holes that the allowance has left are tried again at once. */
	retry |= files->reads > MAX_READS_PER_ROUND || files->work > MAX_WORK_PER_ROUND;
	files->round++;
	files->work = files->reads = 0;
	for (size_t i = 0; i < CACHED_LEAVES; i++)
		files->leaves[i].cache_gva = 0;
	limit_memory(files);
	KS_VEC_FOR_EACH(file, &files->all) {
		/* So are those of a file whose copy on the host was still being searched for. */
		bool awaits_copy = (*file)->copy_round == files->round;

		if (!(retry || awaits_copy) || (*file)->retried_misses == (*file)->image->misses)
			continue;
		(*file)->retried_misses = (*file)->image->misses;
		ks_image_retry((*file)->image);
	}
}
