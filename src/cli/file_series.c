#include "cli/file_series.h"

#include <dirent.h>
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

static bool has_timestamp(const char *name, const char *prefix)
{
	size_t len = strlen(prefix), digits = strlen("YYYYMMDDhhmmsscc");

	return !strncmp(name, prefix, len) && name[len] == '.' &&
	       strspn(name + len + 1, "0123456789") == digits && !name[len + 1 + digits];
}

/* The names are in local time, which may be set back. */
static int compare_ages(const void *left, const void *right)
{
	const struct ks_series_file *a = left, *b = right;

	return KS_COMPARE(a->status.st_mtime, b->status.st_mtime) ?: strcmp(a->path, b->path);
}

void ks_file_series_resume(struct ks_file_series *series, const char *output)
{
	const char *prefix = basename(output);
	KS_AUTO_FREE char *folder = ks_format("%.*s.", (int)(prefix - output), output);
	DIR *listing = opendir(folder);
	struct stat status;

	if (!listing)
		return;
	for (const struct dirent *entry; (entry = readdir(listing));) {
		if (!has_timestamp(entry->d_name, prefix) ||
		    fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
		    !S_ISREG(status.st_mode) || status.st_uid != geteuid())
			continue;

		char *path = ks_format("%s%s", output, entry->d_name + strlen(prefix));

		KS_VEC_PUSH(&series->files, (struct ks_series_file){ path, status });
		series->bytes += (uint64_t)status.st_size;
	}
	closedir(listing);
	KS_VEC_SORT(&series->files, compare_ages);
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
