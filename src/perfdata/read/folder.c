#include "perfdata/read/folder.h"

#include <dirent.h>
#include <sys/stat.h>

#include "base/text.h"

#define PART_PREFIX "data."

char *ks_folder_part_path(const char *folder, int32_t number)
{
	return ks_format("%s/" PART_PREFIX "%d", folder, number);
}

/* Returns one more than the highest N among the files named data.N. */
static size_t count_by_names(const char *folder)
{
	DIR *dir = opendir(folder);
	size_t count = 0;
	int32_t number;

	if (!dir)
		return 0;
	for (const struct dirent *entry; (entry = readdir(dir));)
		if (ks_starts_with(entry->d_name, PART_PREFIX) &&
		    ks_parse_s32(entry->d_name + strlen(PART_PREFIX), &number) && number >= 0)
			count = KS_MAX(count, (size_t)number + 1);
	closedir(dir);
	return count;
}

size_t ks_folder_list_parts(const char *folder, const struct ks_header *header,
			    struct ks_ints *numbers)
{
	struct ks_span feature = header->features[KS_FEATURE_DIR_FORMAT];
	struct ks_cursor version = ks_cursor_over(feature.data, feature.len, header->swap);
	size_t count = folder ? count_by_names(folder) : 0;

	for (int32_t number = 0; (size_t)number < count && number < KS_MAX_PARTS; number++) {
		KS_AUTO_FREE char *path = ks_folder_part_path(folder, number);
		struct stat st;

		if (!stat(path, &st) && S_ISREG(st.st_mode))
			KS_VEC_PUSH(numbers, number);
	}
	/* `perf record --kcore` makes a folder too, of version 0, with no parts. */
	return count ?: ks_cursor_u64(&version) != 0;
}
