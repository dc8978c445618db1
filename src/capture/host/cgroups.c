#include "capture/host/cgroups.h"

#include <dirent.h>
#include <regex.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/host/process.h"

static int find_root(char **root, struct ks_error *err)
{
	bool is_version_1;

	*root = ks_cgroup_mount("perf_event", &is_version_1);
	if (!*root)
		return ks_fail(err, -ENOENT,
			       "no cgroups are mounted for perf_event; mount cgroup2 on "
			       "/sys/fs/cgroup");
	return 0;
}

int ks_cgroup_find(const char *name, struct ks_arena *arena, const char **folder,
		   struct ks_error *err)
{
	KS_AUTO_FREE char *root = NULL;
	struct stat info;

	KS_TRY(find_root(&root, err));

	size_t len = strlen(root);
	const char *path =
		ks_starts_with(name, root) && (!name[len] || name[len] == '/') ? name + len : name;

	*folder = ks_arena_format(arena, "%s/%s", root, path + (*path == '/'));
	if (stat(*folder, &info) || !S_ISDIR(info.st_mode))
		return ks_fail(err, -ENOTDIR,
			       "there is no cgroup '%s' in %s; `kvmscope list --json` shows each "
			       "VM's",
			       name, root);
	return 0;
}

static int is_child(const struct dirent *entry)
{
	return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
	       strcmp(entry->d_name, "..") != 0;
}

void ks_cgroup_list_tree(const char *folder, struct ks_arena *arena, struct ks_strings *folders)
{
	size_t next = folders->len;

	KS_VEC_PUSH(folders, ks_arena_strdup(arena, folder));
	while (next < folders->len) {
		const char *parent = folders->items[next++];
		KS_AUTO_FREE struct dirent **children = NULL;
		int count = scandir(parent, &children, is_child, alphasort);

		for (int i = 0; i < count; i++) {
			KS_VEC_PUSH(folders,
				    ks_arena_format(arena, "%s/%s", parent, children[i]->d_name));
			free(children[i]);
		}
	}
}

int ks_cgroups_match(const char *pattern, struct ks_arena *arena, struct ks_strings *names,
		     struct ks_error *err)
{
	KS_AUTO_FREE char *anchored = ks_format("^(%s)", pattern + (*pattern == '/'));
	KS_AUTO_FREE char *root = NULL;
	KS_SCOPED(ks_strings) folders = { 0 };
	bool has_matched = false;
	regex_t compiled;

	KS_TRY(find_root(&root, err));
	if (regcomp(&compiled, anchored, REG_EXTENDED | REG_NOSUB))
		return ks_fail(err, -EINVAL, "'%s' is not a regular expression", pattern);
	ks_cgroup_list_tree(root, arena, &folders);
	KS_VEC_FOR_EACH(folder, &folders) {
		const char *path = *folder + strlen(root), *name = *path ? path + 1 : "/";

		if (regexec(&compiled, name, 0, NULL, 0))
			continue;
		has_matched = true;
		if (!ks_strings_contain(names, name))
			KS_VEC_PUSH(names, name);
	}
	regfree(&compiled);
	if (!has_matched)
		return ks_fail(
			err, -ENOTDIR,
			"no cgroup in %s matches '%s'; `kvmscope list --json` shows each VM's",
			root, pattern);
	return 0;
}

void ks_cgroup_list_threads(const char *folder, struct ks_ints *tids)
{
	KS_AUTO_FREE char *text =
		ks_read_text("%s/cgroup.threads", folder) ?: ks_read_text("%s/tasks", folder);
	int32_t tid;

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
		if (ks_parse_s32(line, &tid) && tid > 0)
			KS_VEC_PUSH(tids, tid);
}

/* The threads are read, since a threaded cgroup, such as libvirt gives a vCPU, lists no process. */
void ks_cgroup_list_processes(const char *folder, struct ks_ints *pids)
{
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_strings) folders = { 0 };
	KS_SCOPED(ks_ints) tids = { 0 };

	ks_cgroup_list_tree(folder, &arena, &folders);
	KS_VEC_FOR_EACH(each, &folders)
		ks_cgroup_list_threads(*each, &tids);
	KS_VEC_FOR_EACH(tid, &tids) {
		int32_t pid = ks_process_of_thread(*tid);

		if (pid > 0 && !ks_ints_contain(pids, pid))
			KS_VEC_PUSH(pids, pid);
	}
}
