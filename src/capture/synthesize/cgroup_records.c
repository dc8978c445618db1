#include "capture/synthesize/cgroup_records.h"

#include <fcntl.h>

#include "base/file.h"
#include "capture/host/cgroups.h"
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
	KS_SCOPED(ks_ints) held = { 0 };

	ks_cgroup_list_threads(folder, &held);
	KS_VEC_FOR_EACH(tid, &held)
		if (ks_ints_contain(tids, *tid))
			return true;
	return false;
}

bool ks_describe_cgroups(struct ks_buf *out, const struct ks_ints *pids,
			 const struct ks_attr *layout)
{
	bool is_version_1;
	/* Samples name a cgroup of the hierarchy that has the perf_event controller. */
	KS_AUTO_FREE char *root = ks_cgroup_mount("perf_event", &is_version_1);
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_strings) folders = { 0 };
	KS_SCOPED(ks_ints) tids = { 0 };

	if (!root)
		return false;
	for (size_t i = 0; pids && i < pids->len; i++)
		ks_list_numbered(&tids, "/proc/%d/task", pids->items[i]);
	ks_cgroup_list_tree(root, &arena, &folders);
	KS_VEC_FOR_EACH(folder, &folders) {
		const char *path = *folder + strlen(root);

		if (!pids || holds_any(*folder, &tids))
			describe_cgroup(out, *folder, *path ? path : "/", layout);
	}
	return true;
}
