#include "fake_pmus.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "helpers.h"

char *fake_pmus_new(const char *const files[][2], size_t count)
{
	char *folder = ks_strdup("/tmp/kvmscope-pmus-XXXXXX");

	assert_non_null(mkdtemp(folder));
	for (size_t i = 0; i < count; i++) {
		KS_AUTO_FREE char *path = ks_format("%s/%s", folder, files[i][0]);

		for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/'));) {
			*slash = '\0';
			mkdir(path, 0700);
			*slash = '/';
		}

		FILE *file = fopen(path, "w");

		assert_non_null(file);
		fprintf(file, "%s\n", files[i][1]);
		fclose(file);
	}
	return folder;
}

static int remove_one(const char *path, const struct stat *info KS_UNUSED, int type KS_UNUSED,
		      struct FTW *place KS_UNUSED)
{
	return remove(path);
}

void fake_pmus_free(char *folder)
{
	nftw(folder, remove_one, 4, FTW_DEPTH);
	free(folder);
}
