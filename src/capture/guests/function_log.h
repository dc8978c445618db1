/* function_log.h - writes into a recording the functions of a guest's programs that frames lie in.
 */
#pragma once
#include "capture/guests/guest_output.h"
#include "guest/user/files.h"

#define KS_RECENT_FRAMES 4096

struct ks_unnamed_place {
	uint32_t file_number;
	uint64_t offset;
	uint64_t serial; /* of the file's image when it was last looked up */
	uint64_t time_ns;
};

/* All zeroes is a new one. */
struct ks_function_log {
	uint64_t recent[KS_RECENT_FRAMES]; /* hashes of the places that were looked up */
	/* These places may get a name once the holes of their file are filled. */
	KS_VEC(struct ks_unnamed_place) unnamed;
};

void ks_function_log_fini(struct ks_function_log *log);

/* Writes the function at @offset unless it was written before. @time_ns is that of the mapping. */
void ks_function_log_add(struct ks_function_log *log, const struct ks_guest_output *out,
			 struct ks_guest_file *file, uint64_t offset, uint64_t time_ns);

/* Looks again for the names that holes have hidden. */
void ks_function_log_retry(struct ks_function_log *log, const struct ks_guest_output *out,
			   const struct ks_guest_files *files);
