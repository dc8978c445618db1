#include "cli/staged_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"

static char *folder_of(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? ks_strndup(path, (size_t)(slash - path) + 1) : ks_strdup(".");
}

static int open_unnamed(struct ks_staged_file *file, struct ks_error *err)
{
	KS_AUTO_FREE char *folder = folder_of(file->path);

	/* A nameless file is linked through /proc. */
	file->fd = access("/proc/self/fd", X_OK)
			   ? -1
			   : open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	if (file->fd >= 0)
		return 0;

	KS_AUTO_FREE char *temporary = ks_format("%s.XXXXXX", file->path);

	file->fd = mkostemp(temporary, O_CLOEXEC);
	if (file->fd < 0)
		return ks_cannot_write(file->path, err);
	file->temporary = KS_TAKE(temporary);
	return 0;
}

int ks_staged_file_open(struct ks_staged_file *file, const char *path, struct ks_error *err)
{
	struct stat st;

	file->path = ks_strdup(path);
	file->is_stream = ks_path_is_stdout(path) || (!lstat(path, &st) && !S_ISREG(st.st_mode));
	if (!file->is_stream)
		return open_unnamed(file, err);
	/* It refuses whatever is no stream, such as a folder or a link to a file. */
	file->fd = ks_create_output(path, err);
	return KS_MIN(file->fd, 0);
}

static int give_name(struct ks_staged_file *file)
{
	KS_AUTO_FREE char *self = ks_format("/proc/self/fd/%d", file->fd);

	if (file->temporary)
		return rename(file->temporary, file->path);
	return linkat(AT_FDCWD, self, AT_FDCWD, file->path, AT_SYMLINK_FOLLOW);
}

int ks_staged_file_commit(struct ks_staged_file *file, struct ks_error *err)
{
	if (file->is_stream)
		return 0;
	KS_TRY(ks_keep_old_output(file->path, err));
	if (give_name(file))
		return ks_cannot_write(file->path, err);
	free(KS_TAKE(file->temporary));
	return 0;
}

void ks_staged_file_fini(struct ks_staged_file *file)
{
	if (file->path)
		ks_auto_close(&file->fd);
	if (file->temporary)
		unlink(file->temporary);
	free(file->temporary);
	free(file->path);
}

bool ks_output_harms_input(const char *output, const char *input)
{
	KS_AUTO_FREE char *old = ks_format("%s.old", output);
	KS_AUTO_FREE char *folder = folder_of(output);
	bool to_stdout = ks_path_is_stdout(output);
	struct stat in, out;

	if ((strcmp(input, "-") ? stat(input, &in) : fstat(STDIN_FILENO, &in)) ||
	    (to_stdout ? fstat(STDOUT_FILENO, &out) : stat(output, &out)) || !S_ISREG(out.st_mode))
		return false;
	if (ks_is_same_file(&in, &out))
		return true;
	return !to_stdout && ((!lstat(old, &out) && ks_is_same_file(&in, &out)) ||
			      (!stat(folder, &out) && ks_is_same_file(&in, &out)));
}
