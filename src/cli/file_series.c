#include "cli/file_series.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

#define NS_PER_HUNDREDTH (10 * KS_NS_PER_MS)

void ks_file_series_fini(struct ks_file_series *series)
{
	KS_VEC_FOR_EACH(file, &series->files)
		free(file->path);
	free(series->files.items);
}

char *ks_timestamped_path(const char *output)
{
	for (uint64_t now_ns = ks_clock_ns(CLOCK_REALTIME);; now_ns += NS_PER_HUNDREDTH) {
		time_t seconds = (time_t)(now_ns / KS_NS_PER_S);
		char text[sizeof("YYYYMMDDhhmmss")] = "";
		struct stat status;
		struct tm local;

		strftime(text, sizeof(text), "%Y%m%d%H%M%S", localtime_r(&seconds, &local));

		char *path = ks_format("%s.%s%02d", output, text,
				       (int)(now_ns % KS_NS_PER_S / NS_PER_HUNDREDTH));

		if (lstat(path, &status))
			return path;
		free(path);
	}
}

static bool is_over_limits(const struct ks_file_series *series)
{
	return (series->max_files && series->files.len > series->max_files) ||
	       (series->max_bytes && series->bytes > series->max_bytes);
}

/* The user may have moved the file away to keep it, and another may have taken its name. */
static void delete_oldest(struct ks_file_series *series)
{
	struct ks_series_file *oldest = series->files.items;
	struct stat now;

	if (!lstat(oldest->path, &now) && ks_is_same_file(&now, &oldest->status))
		unlink(oldest->path);
	series->bytes -= (uint64_t)oldest->status.st_size;
	free(oldest->path);
	memmove(oldest, oldest + 1, --series->files.len * sizeof(*oldest));
}

void ks_file_series_add(struct ks_file_series *series, const char *path)
{
	struct stat status;

	if ((!series->max_files && !series->max_bytes) || lstat(path, &status))
		return;
	KS_VEC_PUSH(&series->files, (struct ks_series_file){ ks_strdup(path), status });
	series->bytes += (uint64_t)status.st_size;
	while (series->files.len > 1 && is_over_limits(series))
		delete_oldest(series);
}
