#include "cli/inputs.h"

#include <elf.h>

#include "base/file.h"
#include "base/text.h"

/* If @path is a symbolic link, replacing either the link or its target would lose the input. */
static bool names_file(const char *path, const struct stat *file)
{
	struct stat st;

	if (!strcmp(path, "-"))
		return !fstat(STDIN_FILENO, &st) && ks_is_same_file(&st, file);
	return (!stat(path, &st) && ks_is_same_file(&st, file)) ||
	       (!lstat(path, &st) && ks_is_same_file(&st, file));
}

const char *ks_inputs_find_fd(const struct ks_strings *inputs, int fd)
{
	struct stat file;

	if (!fstat(fd, &file) && S_ISREG(file.st_mode))
		KS_VEC_FOR_EACH(path, inputs)
			if (names_file(*path, &file))
				return *path;
	return NULL;
}

/* A recording in directory form includes every file that is named "data" or "data.N". */
static bool is_part_name(const char *name)
{
	int32_t number;

	return !strcmp(name, "data") ||
	       (ks_starts_with(name, "data.") && ks_parse_s32(name + strlen("data."), &number));
}

/* Whether @name is one of the files that are looked for in a folder of symbols. */
static bool holds_symbols(int folder_fd, const char *name)
{
	KS_AUTO_CLOSE int fd =
		openat(folder_fd, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	char magic[SELFMAG];

	return fd >= 0 &&
	       (!strcmp(name, "kallsyms") || !strcmp(name, "modules") || !strcmp(name, "notes") ||
		(ks_pread_all(fd, magic, SELFMAG, 0) == SELFMAG &&
		 !memcmp(magic, ELFMAG, SELFMAG)));
}

static bool lies_within(int folder_fd, const char *outer)
{
	KS_SCOPED(ks_buf) way_up = { 0 };
	struct stat here, below = { 0 };

	ks_buf_format(&way_up, ".");
	/* The root is its own parent. */
	while (!fstatat(folder_fd, ks_buf_text(&way_up), &here, 0) &&
	       !ks_is_same_file(&here, &below)) {
		if (names_file(outer, &here))
			return true;
		below = here;
		ks_buf_format(&way_up, "/..");
	}
	return false;
}

const char *ks_inputs_find_name(const struct ks_strings *inputs, int folder_fd, const char *name)
{
	struct stat file, folder;
	bool exists = !fstatat(folder_fd, name, &file, AT_SYMLINK_NOFOLLOW);
	bool is_part = is_part_name(name) && !fstat(folder_fd, &folder);
	bool has_symbols = exists && S_ISREG(file.st_mode) && holds_symbols(folder_fd, name);

	KS_VEC_FOR_EACH(path, inputs)
		if ((exists && names_file(*path, &file)) ||
		    (is_part && names_file(*path, &folder)) ||
		    (has_symbols && lies_within(folder_fd, *path)))
			return *path;
	return NULL;
}
