#include "capture/guests/function_log.h"

#include "perfdata/chunks/chunk.h"

#define MAX_UNNAMED 16384
#define MAX_FUNCTIONS_OF_FILE 65536
/* This keeps the names that a guest can have written to under a MiB in each round. */
#define WORK_OF_WRITTEN_BYTE 64

/* The values of file->logged, which is by a function's start. */
static char with_bounds, with_name;

void ks_function_log_fini(struct ks_function_log *log)
{
	free(log->unnamed.items);
	memset(log, 0, sizeof(*log));
}

/* Returns whether the place should be looked up again. */
static bool put_function(const struct ks_guest_output *out, struct ks_guest_file *file,
			 struct ks_unnamed_place *place, bool is_retry)
{
	struct ks_function function;

	place->serial = file->image->serial;
	if (!ks_guest_file_function(file, place->offset, &function))
		return file->image->misses;

	void *written = ks_map_get(&file->logged, function.start);
	void *found = function.name ? &with_name : &with_bounds;

	if (written != found && written != &with_name) {
		if (file->logged.len == MAX_FUNCTIONS_OF_FILE)
			ks_map_fini(&file->logged);
		ks_map_put(&file->logged, function.start, found);
		ks_guest_file_charge(file, WORK_OF_WRITTEN_BYTE * strlen(function.name ?: ""));
		ks_guest_function_chunk_encode(out->records, out->id, place->time_ns,
					       &(struct ks_guest_function_chunk){
						       out->vm->pid, file->number, function.start,
						       function.size, function.name ?: "" });
	}
	/* One place stands for all others in its function. */
	return !function.name && file->image->misses && (is_retry || !written);
}

void ks_function_log_add(struct ks_function_log *log, const struct ks_guest_output *out,
			 struct ks_guest_file *file, uint64_t offset, uint64_t time_ns)
{
	struct ks_unnamed_place place = { file->number, offset, .time_ns = time_ns };
	uint64_t hash = ks_hash_pair(file->number, offset);
	uint64_t *recent = &log->recent[hash % KS_RECENT_FRAMES];

	if (*recent == hash)
		return;
	*recent = hash;
	if (put_function(out, file, &place, false) && log->unnamed.len < MAX_UNNAMED)
		KS_VEC_PUSH(&log->unnamed, place);
}

static bool retry(const struct ks_guest_output *out, const struct ks_guest_files *files,
		  struct ks_unnamed_place *place)
{
	struct ks_guest_file *file = ks_guest_files_by_number(files, place->file_number);

	place->time_ns = KS_MAX(place->time_ns, out->time_ns);
	return file &&
	       (place->serial == file->image->serial || put_function(out, file, place, true));
}

void ks_function_log_retry(struct ks_function_log *log, const struct ks_guest_output *out,
			   const struct ks_guest_files *files)
{
	KS_VEC_KEEP(place, &log->unnamed, retry(out, files, place));
}
