#include "cli/kcore_folder.h"

#include <dirent.h>

#include "base/file.h"
#include "capture/host/kcore.h"
#include "cli/inputs.h"

#define DATA "data"
#define KCORE_DIR "kcore_dir"

static const char *const top_names[] = { DATA, KCORE_DIR, NULL };
static const char *const kernel_names[] = { "kallsyms", "kcore", "modules", NULL };

static int open_folder(int at, const char *name)
{
	return openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int ks_kcore_folder_create(int at, const char *name, int *folder_fd)
{
	if (mkdirat(at, name, 0700) || (*folder_fd = open_folder(at, name)) < 0)
		return -1;
	return openat(*folder_fd, DATA, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

int ks_kcore_folder_fill(int folder_fd, struct ks_error *err)
{
	KS_AUTO_CLOSE int fd =
		mkdirat(folder_fd, KCORE_DIR, 0700) ? -1 : open_folder(folder_fd, KCORE_DIR);

	if (fd < 0)
		return ks_fail(err, ks_errno(),
			       "cannot make " KCORE_DIR ": %m; make room, or leave out --kcore");
	return ks_kcore_copy("/proc", fd, err);
}

/* Whether the folder @name has just the entries @names. */
static bool holds_just(int at, const char *name, const char *const *names)
{
	int fd = open_folder(at, name);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	size_t entries = 0, found = 0, wanted = 0;

	if (!dir) {
		ks_auto_close(&fd);
		return false;
	}
	for (const struct dirent *entry; (entry = readdir(dir));) {
		entries += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
		for (wanted = 0; names[wanted]; wanted++)
			found += !strcmp(entry->d_name, names[wanted]);
	}
	closedir(dir);
	return found && found == entries && found == wanted;
}

bool ks_is_kcore_folder(int at, const char *name)
{
	KS_AUTO_CLOSE int fd = open_folder(at, name);

	return fd >= 0 && holds_just(fd, ".", top_names) && holds_just(fd, KCORE_DIR, kernel_names);
}

const char *ks_kcore_folder_find_input(const struct ks_strings *inputs, int at, const char *name)
{
	KS_AUTO_CLOSE int top = open_folder(at, name);
	KS_AUTO_CLOSE int kernel = top < 0 ? -1 : open_folder(top, KCORE_DIR);
	const char *input = top < 0 ? NULL : ks_inputs_find_name(inputs, top, DATA);

	for (size_t i = 0; kernel >= 0 && !input && kernel_names[i]; i++)
		input = ks_inputs_find_name(inputs, kernel, kernel_names[i]);
	return input;
}

void ks_remove_file_or_kcore_folder(int at, const char *name)
{
	KS_AUTO_CLOSE int top = open_folder(at, name);
	KS_AUTO_CLOSE int kernel = top < 0 ? -1 : open_folder(top, KCORE_DIR);

	for (size_t i = 0; kernel >= 0 && kernel_names[i]; i++)
		unlinkat(kernel, kernel_names[i], 0);
	if (top >= 0) {
		unlinkat(top, KCORE_DIR, AT_REMOVEDIR);
		unlinkat(top, DATA, 0);
	}
	unlinkat(at, name, top < 0 ? 0 : AT_REMOVEDIR);
}
