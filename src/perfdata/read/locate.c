#include "perfdata/read/locate.h"

#include <dirent.h>

#include "base/file.h"
#include "base/text.h"
#include "perfdata/read/magic.h"

#define MAX_ENTRIES 10000
#define NAMES_SHOWN 4

struct candidates {
	struct ks_strings current, old; /* names; the latter end with ".old" */
	const char *archive;
	struct ks_arena arena;
};

static void candidates_fini(struct candidates *found)
{
	ks_strings_fini(&found->current);
	ks_strings_fini(&found->old);
	ks_arena_fini(&found->arena);
}

static bool has_main_part(const char *folder)
{
	KS_AUTO_FREE char *path = ks_format("%s/data", folder);
	struct stat st;

	return !stat(path, &st) && S_ISREG(st.st_mode);
}

static void consider(struct candidates *found, const char *folder, const char *name)
{
	KS_AUTO_FREE char *path = ks_format("%s/%s", folder, name);
	KS_AUTO_FREE char *main_part = ks_format("%s/data", path);
	struct ks_strings *list = ks_ends_with(name, ".old") ? &found->old : &found->current;

	if (ks_file_starts_as(path, ks_is_recording) ||
	    ks_file_starts_as(main_part, ks_is_recording))
		KS_VEC_PUSH(list, ks_arena_strdup(&found->arena, name));
	else if (strstr(name, ".tar") || ks_ends_with(name, ".tgz"))
		found->archive = ks_arena_strdup(&found->arena, name);
}

/* perf leaves a file for each function of a JIT compiler beside its recording. */
static bool is_worth_opening(const char *name)
{
	return *name != '.' && !(ks_starts_with(name, "jitted-") && ks_ends_with(name, ".so"));
}

static int list_candidates(const char *folder, struct candidates *found, struct ks_error *err)
{
	DIR *dir = opendir(folder);
	size_t count = 0;

	if (!dir)
		return ks_fail(err, ks_errno(),
			       "cannot open %s: %m; run as its owner, or with sudo", folder);
	for (const struct dirent *entry; count <= MAX_ENTRIES && (entry = readdir(dir));) {
		if (!is_worth_opening(entry->d_name))
			continue;
		consider(found, folder, entry->d_name);
		count++;
	}
	closedir(dir);
	if (count > MAX_ENTRIES)
		return ks_fail(err, -E2BIG, "%s holds over %d files; name the recording itself",
			       folder, MAX_ENTRIES);
	return 0;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int fail_on_several(const char *folder, struct ks_strings *names, struct ks_error *err)
{
	KS_SCOPED(ks_buf) list = { 0 };

	KS_VEC_SORT(names, compare_names);
	for (size_t i = 0; i < KS_MIN(names->len, NAMES_SHOWN); i++)
		ks_buf_format(&list, "%s%s", i ? ", " : "", names->items[i]);
	return ks_fail(err, -ENOTUNIQ, "%s holds %zu recordings (%s%s); name one of them", folder,
		       names->len, ks_buf_text(&list), names->len > NAMES_SHOWN ? ", ..." : "");
}

int ks_recording_locate(const char *path, char **out, struct ks_error *err)
{
	KS_SCOPED(candidates) found = { 0 };
	struct stat st;

	if (!strcmp(path, "-") || stat(path, &st) || !S_ISDIR(st.st_mode) || has_main_part(path)) {
		*out = ks_strdup(path);
		return 0;
	}
	KS_TRY(list_candidates(path, &found, err));

	struct ks_strings *names = found.current.len ? &found.current : &found.old;

	if (!names->len && found.archive)
		return ks_fail(err, -ENOENT,
			       "%s holds no recording; if %s has one, unpack it with `tar xf`",
			       path, found.archive);
	if (!names->len)
		return ks_fail(err, -ENOENT,
			       "%s holds no recording that can be read; record first, or name a "
			       "recording with -i",
			       path);
	if (names->len > 1)
		return fail_on_several(path, names, err);
	*out = ks_format("%s%s%s", path, ks_ends_with(path, "/") ? "" : "/", names->items[0]);
	return 0;
}
