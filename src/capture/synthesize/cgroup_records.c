#include "capture/synthesize/cgroup_records.h"

#include <dirent.h>
#include <fcntl.h>

#include "base/file.h"
#include "capture/host/process.h"

/* A cgroup's id is its file handle. */
static void describe_cgroup(struct ks_buf *out, const char *folder, const char *name,
			    const struct ks_attr *layout)
{
	KS_AUTO_FREE struct file_handle *handle = ks_calloc(1, sizeof(*handle) + sizeof(uint64_t));
	int mount_id;

	handle->handle_bytes = sizeof(uint64_t);
	if (name_to_handle_at(AT_FDCWD, folder, handle, &mount_id, 0))
		return;

	size_t start = ks_encode_begin(out, PERF_RECORD_CGROUP, 0);

	ks_buf_put(out, handle->f_handle, sizeof(uint64_t));
	ks_buf_string(out, name);
	ks_encode_end(out, start, &(struct ks_sample_id){ .attr = layout });
}

static bool holds_any(const char *folder, const struct ks_ints *tids)
{
	KS_AUTO_FREE char *text =
		ks_read_text("%s/cgroup.threads", folder) ?: ks_read_text("%s/tasks", folder);

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
		if (ks_ints_contain(tids, (int32_t)strtol(line, NULL, 10)))
			return true;
	return false;
}

bool ks_describe_cgroups(struct ks_buf *out, const struct ks_ints *pids,
			 const struct ks_attr *layout)
{
	bool is_version_1;
	/* Samples name a cgroup of the hierarchy that has the perf_event controller. */
	KS_AUTO_FREE char *root = ks_cgroup_mount("perf_event", &is_version_1);
	KS_VEC(char *) waiting = { 0 };
	KS_SCOPED(ks_ints) tids = { 0 };

	if (!root)
		return false;
	for (size_t i = 0; pids && i < pids->len; i++)
		ks_list_numbered(&tids, "/proc/%d/task", pids->items[i]);
	KS_VEC_PUSH(&waiting, ks_strdup(root));
	while (waiting.len) {
		KS_AUTO_FREE char *path = waiting.items[--waiting.len];
		DIR *folder = opendir(path);

		if (!folder)
			continue;
		if (!pids || holds_any(path, &tids))
			describe_cgroup(out, path, path[strlen(root)] ? path + strlen(root) : "/",
					layout);
		for (const struct dirent *entry; (entry = readdir(folder));)
			if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
			    strcmp(entry->d_name, "..") != 0)
				KS_VEC_PUSH(&waiting, ks_format("%s/%s", path, entry->d_name));
		closedir(folder);
	}
	free(waiting.items);
	return true;
}
