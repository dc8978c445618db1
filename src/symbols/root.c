/* Paths are walked here, and not by openat2() with RESOLVE_IN_ROOT, which needs Linux 5.6. */
#include "symbols/root.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/file.h"

#define MAX_LINKS 40
#define MAX_DEPTH 64

struct walk {
	int folders[MAX_DEPTH]; /* open directories, from the root down to the current one */
	size_t depth, links;
	char *path, *rest; /* @rest is the part of @path that is still to be walked */
};

static void climb_to(struct walk *walk, size_t depth)
{
	while (walk->depth > depth)
		close(walk->folders[--walk->depth]);
}

static int descend(struct walk *walk, int folder, const char *name)
{
	if (walk->depth == MAX_DEPTH)
		return -ENAMETOOLONG;

	/* Only the root may be a symbolic link, because the user chose it. */
	int fd = openat(folder, name,
			O_PATH | O_DIRECTORY | O_CLOEXEC | (walk->depth ? O_NOFOLLOW : 0));

	if (fd < 0)
		return ks_errno();
	walk->folders[walk->depth++] = fd;
	return 0;
}

static int follow(struct walk *walk, int folder, const char *name)
{
	char target[PATH_MAX];
	ssize_t len = readlinkat(folder, name, target, sizeof(target));

	if (len <= 0)
		return len ? ks_errno() : -ENOENT;
	if (++walk->links > MAX_LINKS)
		return -ELOOP;
	if (*target == '/')
		climb_to(walk, 1);

	char *path =
		ks_format("%.*s%s%s", (int)len, target, walk->rest ? "/" : "", walk->rest ?: "");

	free(walk->path);
	walk->path = walk->rest = path;
	return 0;
}

int ks_root_open_entry(int folder, const char *name, struct stat *st)
{
	if (!S_ISREG(st->st_mode))
		return -ENOTSUP;

	int fd = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return ks_errno();
	/* The guest may have replaced the file since fstatat(). */
	if (!fstat(fd, st) && S_ISREG(st->st_mode))
		return fd;
	close(fd);
	return -ENOTSUP;
}

static int walk_to_file(struct walk *walk, const char *root)
{
	KS_TRY(descend(walk, AT_FDCWD, root));
	for (const char *name; (name = strsep(&walk->rest, "/"));) {
		int folder = walk->folders[walk->depth - 1];
		struct stat st;

		if (!*name || !strcmp(name, "."))
			continue;
		if (!strcmp(name, ".."))
			climb_to(walk, KS_MAX(walk->depth - 1, 1));
		else if (fstatat(folder, name, &st, AT_SYMLINK_NOFOLLOW))
			return ks_errno();
		else if (S_ISLNK(st.st_mode))
			KS_TRY(follow(walk, folder, name));
		else if (walk->rest)
			KS_TRY(descend(walk, folder, name));
		else
			return ks_root_open_entry(folder, name, &st);
	}
	return -ENOTSUP;
}

int ks_root_open(struct ks_root root, const char *path, struct ks_error *err)
{
	KS_AUTO_FREE char *whole = ks_format("%s%s", root.folder, path);

	if (!root.confined)
		return ks_open_regular(whole, err);

	struct walk walk = { .path = ks_strdup(path) };

	walk.rest = walk.path;

	int fd = walk_to_file(&walk, root.folder);

	climb_to(&walk, 0);
	free(walk.path);
	if (fd == -ENOTSUP)
		return ks_fail(err, fd, "%s is not a regular file", whole);
	if (fd < 0)
		return ks_fail(err, fd, "cannot open %s: %s%s", whole, strerror(-fd),
			       walk.links ? " (a link there cannot lead out of the guest's root)"
					  : "");
	return fd;
}

int ks_root_read(struct ks_root root, const char *path, size_t max_size, struct ks_buf *out,
		 struct ks_error *err)
{
	KS_AUTO_CLOSE int fd = ks_root_open(root, path, err);

	KS_TRY(fd);

	int ret = ks_read_fd(fd, max_size, out);

	if (ret)
		return ks_fail(err, ret, "cannot read %s%s: %s", root.folder, path, strerror(-ret));
	return 0;
}
