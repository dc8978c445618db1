#include "capture/synthesize/tasks.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/parallel.h"
#include "capture/host/process.h"
#include "symbols/elf.h"

struct job {
	const struct ks_ints *pids;
	const struct ks_task_synthesis *wanted;
	struct ks_buf *records; /* for each of @pids */
};

/* Parses "55d0c8a00000-55d0c8a22000 r-xp 00002000 fd:01 1234   /usr/bin/ls" in place. */
static bool parse_mapping(char *line, struct ks_mmap *mmap)
{
	const char *fields[5];
	char *dash;

	for (size_t i = 0; i < KS_ARRAY_LEN(fields); i++)
		if (!(fields[i] = strsep(&line, " ")))
			return false;
	mmap->start = strtoull(fields[0], &dash, 16);
	if (*dash != '-')
		return false;
	mmap->len = strtoull(dash + 1, NULL, 16) - mmap->start;
	mmap->prot = (strchr(fields[1], 'r') ? PROT_READ : 0) |
		     (strchr(fields[1], 'w') ? PROT_WRITE : 0) |
		     (strchr(fields[1], 'x') ? PROT_EXEC : 0);
	mmap->flags = strchr(fields[1], 's') ? MAP_SHARED : MAP_PRIVATE;
	mmap->pgoff = strtoull(fields[2], NULL, 16);
	line = line ? line + strspn(line, " ") : NULL;
	mmap->path = line && *line ? line : "//anon";
	return true;
}

/* map_files leads to the mapped file even if it is deleted or in a container, but needs root. */
static struct ks_build_id build_id_of(const struct ks_mmap *mmap)
{
	KS_AUTO_FREE char *path = ks_format("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, mmap->pid,
					    mmap->start, mmap->start + mmap->len);

	return ks_file_build_id((struct ks_root){ .folder = "" }, path);
}

static void describe_maps(struct ks_buf *out, const struct ks_task_synthesis *wanted,
			  const struct ks_sample_id *stamp)
{
	KS_AUTO_FREE char *maps = ks_read_text("/proc/%d/maps", stamp->pid);

	for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
		struct ks_mmap mmap = { .pid = stamp->pid, .tid = stamp->pid };

		if (!parse_mapping(line, &mmap))
			continue;
		if (mmap.prot & PROT_EXEC && wanted->build_ids)
			mmap.build_id = build_id_of(&mmap);
		if (mmap.prot & PROT_EXEC)
			ks_encode_mmap(out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, &mmap, stamp);
		else if (wanted->data_maps && mmap.prot & PROT_READ)
			ks_encode_mmap(out, PERF_RECORD_MMAP2,
				       PERF_RECORD_MISC_USER | PERF_RECORD_MISC_MMAP_DATA, &mmap,
				       stamp);
	}
}

static void describe_namespaces(struct ks_buf *out, const struct ks_task *task,
				const struct ks_sample_id *stamp)
{
	static const char *const names[NR_NAMESPACES] = {
		[NET_NS_INDEX] = "net",	      [UTS_NS_INDEX] = "uts",	[IPC_NS_INDEX] = "ipc",
		[PID_NS_INDEX] = "pid",	      [USER_NS_INDEX] = "user", [MNT_NS_INDEX] = "mnt",
		[CGROUP_NS_INDEX] = "cgroup",
	};
	size_t start = ks_encode_begin(out, PERF_RECORD_NAMESPACES, 0);

	ks_buf_s32(out, task->pid);
	ks_buf_s32(out, task->tid);
	ks_buf_u64(out, NR_NAMESPACES);
	for (size_t i = 0; i < NR_NAMESPACES; i++) {
		KS_AUTO_FREE char *path = ks_format("/proc/%d/ns/%s", task->tid, names[i]);
		struct stat info;
		bool found = !stat(path, &info);

		ks_buf_u64(out, found ? info.st_dev : 0);
		ks_buf_u64(out, found ? info.st_ino : 0);
	}
	ks_encode_end(out, start, stamp);
}

static void describe_thread(struct ks_buf *out, const struct job *job, int32_t tid,
			    int32_t parent_pid, const struct ks_sample_id *stamp)
{
	KS_AUTO_FREE char *comm = ks_read_text("/proc/%d/task/%d/comm", stamp->pid, tid);
	struct ks_task task = { stamp->pid, tid, parent_pid, parent_pid, comm };

	if (!comm)
		return;
	/* The flag keeps a reader from copying the parent's maps. */
	ks_encode_task(out, PERF_RECORD_FORK, PERF_RECORD_MISC_FORK_EXEC, &task, stamp);
	ks_encode_task(out, PERF_RECORD_COMM, 0, &task, stamp);
	if (job->wanted->namespaces)
		describe_namespaces(out, &task, stamp);
}

/* A task may end at any moment; what can no longer be read is left out. */
static void describe_process(void *context, size_t index)
{
	const struct job *job = context;
	struct ks_buf *out = &job->records[index];
	int32_t pid = job->pids->items[index];
	struct ks_sample_id stamp = { .attr = job->wanted->layout, .pid = pid, .tid = pid };
	KS_SCOPED(ks_ints) tids = { 0 };
	struct ks_process_stat process;

	if (!ks_process_stat(pid, &process))
		return;
	describe_thread(out, job, pid, process.parent_pid, &stamp);
	ks_list_numbered(&tids, "/proc/%d/task", pid);
	KS_VEC_FOR_EACH(tid, &tids)
		if (*tid != pid)
			describe_thread(out, job, *tid, pid, &stamp);
	stamp.time_ns = job->wanted->maps_ns;
	if (job->wanted->maps)
		describe_maps(out, job->wanted, &stamp);
}

void ks_describe_tasks(struct ks_buf *out, const struct ks_task_synthesis *wanted)
{
	KS_SCOPED(ks_ints) everyone = { 0 };
	struct job job = { .pids = wanted->pids ?: &everyone, .wanted = wanted };

	if (!wanted->pids)
		ks_list_numbered(&everyone, "/proc");
	job.records = ks_calloc(job.pids->len, sizeof(*job.records));
	ks_parallel_for(job.pids->len, describe_process, &job);
	for (size_t i = 0; i < job.pids->len; i++) {
		ks_buf_put(out, job.records[i].items, job.records[i].len);
		ks_buf_fini(&job.records[i]);
	}
	free(job.records);
}
