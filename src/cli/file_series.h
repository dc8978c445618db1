/* file_series.h - the files OUTPUT.TIMESTAMP of one run, of which only the newest may be kept. */
#pragma once
#include <sys/stat.h>

#include "base/vec.h"

/* The caller sets the limits, where 0 means none, and leaves the rest zeroed. */
struct ks_file_series {
	uint64_t max_files, max_bytes;

	KS_VEC(struct ks_series_file {
		char *path;
		struct stat status;
	})
	files;
	uint64_t bytes;
};

void ks_file_series_fini(struct ks_file_series *series);

/*
 * Returns @output with the local time after it, as perf writes it: OUTPUT.YYYYMMDDhhmmsscc, where
 * cc is hundredths of a second. No file has that name yet. The caller frees it.
 */
char *ks_timestamped_path(const char *output);

/* Counts the files @output.TIMESTAMP that our user has written earlier, and deletes none yet. */
void ks_file_series_resume(struct ks_file_series *series, const char *output);

/*
 * Counts the file that was just committed at @path, and then deletes the oldest files of the series
 * until it is within its limits. The newest always stays, and so does any file that it has not
 * counted.
 */
void ks_file_series_add(struct ks_file_series *series, const char *path);
