#include "capture/tasks.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/parallel.h"

struct job {
	const struct ks_ints *pids;
	const struct ks_attr *layout;
	bool with_maps;
	struct ks_buf *records; /* for each of @pids */
};

/* "55d0c8a00000-55d0c8a22000 r-xp 00002000 fd:01 1234   /usr/bin/ls", cut up in place. */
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

static void describe_maps(struct ks_buf *out, const struct ks_stamp *stamp)
{
	KS_AUTO_FREE char *maps = ks_read_text("/proc/%d/maps", stamp->pid);
	struct ks_mmap mmap = { .pid = stamp->pid, .tid = stamp->pid };

	for (char *rest = maps, *line; (line = strsep(&rest, "\n"));)
		if (parse_mapping(line, &mmap) && mmap.prot & PROT_EXEC)
			ks_encode_mmap(out, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER, &mmap, stamp);
}

/* A task may end at any moment, and then simply has less to tell. */
static void describe_process(void *context, size_t index)
{
	const struct job *job = context;
	struct ks_buf *out = &job->records[index];
	int32_t pid = job->pids->items[index];
	struct ks_stamp stamp = { .attr = job->layout, .pid = pid, .tid = pid };
	KS_SCOPED(ks_ints) tids = { 0 };

	ks_list_numbered(&tids, "/proc/%d/task", pid);
	KS_VEC_FOR_EACH(tid, &tids) {
		KS_AUTO_FREE char *comm = ks_read_text("/proc/%d/task/%d/comm", pid, *tid);

		if (comm)
			ks_encode_task(out, PERF_RECORD_COMM, 0,
				       &(struct ks_task){ .pid = pid, .tid = *tid, .comm = comm },
				       &stamp);
	}
	if (job->with_maps)
		describe_maps(out, &stamp);
}

void ks_describe_tasks(struct ks_buf *out, const struct ks_target *target,
		       const struct ks_attr *layout)
{
	KS_SCOPED(ks_ints) everyone = { 0 };
	/* Our own child still has our maps; the kernel reports those of its program. */
	struct job job = { &target->pids, layout, .with_maps = !target->starts_at_exec };

	if (ks_target_is_system_wide(target)) {
		ks_list_numbered(&everyone, "/proc");
		job.pids = &everyone;
	}
	job.records = ks_calloc(job.pids->len, sizeof(*job.records));
	ks_parallel_for(job.pids->len, describe_process, &job);
	for (size_t i = 0; i < job.pids->len; i++) {
		ks_buf_put(out, job.records[i].items, job.records[i].len);
		ks_buf_fini(&job.records[i]);
	}
	free(job.records);
}
