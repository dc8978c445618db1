#include "capture/guests/task_log.h"

#include "base/clock.h"
#include "guest/user/paths.h"
#include "machine/names/loaders.h"
#include "perfdata/chunks/chunk.h"

/* Holes in files are looked at this often. */
#define RETRY_NS (2 * KS_NS_PER_S)

/* The latest GUEST_TASK chunk of a vCPU thread. */
struct vcpu {
	struct ks_guest_task task;
	uint32_t space;
	uint64_t time_ns;
	bool is_nested;
	bool is_stale; /* the next sample needs a chunk, whatever its task */
};

static void free_values(struct ks_map *map)
{
	KS_MAP_FOR_EACH(slot, map)
		free(slot->value);
	ks_map_fini(map);
}

void ks_task_log_fini(struct ks_task_log *log)
{
	ks_task_log_restart(log, NULL);
	free_values(&log->vcpus);
}

/* The user's files and the build-id folders may have what the guest's cache lacks. */
static struct ks_elf *find_copy(void *context, const char *path, const struct ks_build_id *build_id,
				bool *ask_again)
{
	const struct ks_guest_output *out = context;
	const struct ks_dso dso = { ks_machines_get(out->machines, out->vm->pid),
				    .build_id = *build_id };
	KS_SCOPED(ks_arena) arena = { 0 };
	KS_SCOPED(ks_found) found = { 0 };
	struct ks_search search = ks_search_for(out->machines, &dso, &arena);

	search.path = *path == '/' ? path : NULL;
	ks_search_image(&search, &found);
	*ask_again = found.awaits_scan;
	return KS_TAKE(found.image);
}

void ks_task_log_restart(struct ks_task_log *log, struct ks_guest_kernel *kernel)
{
	KS_MAP_FOR_EACH(slot, &log->vcpus)
		((struct vcpu *)slot->value)->is_stale = true;
	ks_function_log_fini(&log->functions);
	free_values(&log->cgroups);
	log->kernel = kernel;
	if (!kernel) {
		ks_guest_spaces_free(KS_TAKE(log->spaces));
		ks_guest_files_free(KS_TAKE(log->files));
	} else if (log->spaces) {
		ks_guest_spaces_unannounce(log->spaces);
		ks_guest_files_clear_logged(log->files);
	} else {
		log->files = ks_guest_files_new(kernel, find_copy, (void *)log->out);
		log->spaces = ks_guest_spaces_new(kernel, log->files, KS_GUEST_LIVE_SPACES / 4);
	}
}

void ks_task_log_begin_round(struct ks_task_log *log, uint64_t now_ns, bool is_last)
{
	bool is_due = is_last || now_ns >= log->next_retry_ns;

	if (is_due)
		log->next_retry_ns = now_ns + RETRY_NS;
	/* A cgroup's struct is reused soon after it is removed, so its path holds for one round. */
	free_values(&log->cgroups);
	ks_guest_spaces_begin_round(log->spaces, now_ns);
	ks_guest_files_begin_round(log->files, is_due);
	ks_function_log_retry(&log->functions, log->out, log->files);
}

const char *ks_task_log_cgroup(struct ks_task_log *log, uint64_t cgroup_gva)
{
	char *known = ks_map_get(&log->cgroups, cgroup_gva);
	KS_SCOPED(ks_buf) path = { 0 };

	if (known || !cgroup_gva)
		return known ?: "";
	known = ks_strdup(ks_guest_cgroup_path(log->kernel, cgroup_gva, &path) ? ks_buf_text(&path)
									       : "");
	ks_map_put(&log->cgroups, cgroup_gva, known);
	return known;
}

static bool is_same_task(const struct ks_guest_task *a, const struct ks_guest_task *b)
{
	return a->pid == b->pid && a->tid == b->tid && a->mm_gva == b->mm_gva &&
	       a->exec_id == b->exec_id && a->cgroup_gva == b->cgroup_gva &&
	       !strcmp(a->comm, b->comm);
}

void ks_task_log_task(struct ks_task_log *log, const struct ks_event *sample,
		      const struct ks_snapshot *snapshot)
{
	struct vcpu *last = ks_map_get(&log->vcpus, (uint32_t)sample->tid);
	struct vcpu now = { .task = { .pid = -1, .tid = -1 } };
	const struct ks_guest_output *out = log->out;

	if (snapshot)
		now = (struct vcpu){ snapshot->task,
				     ks_guest_spaces_get(log->spaces, &snapshot->task)->number,
				     .is_nested = snapshot->is_nested };
	else if (!last)
		return;
	if (!last)
		ks_map_put(&log->vcpus, (uint32_t)sample->tid, last = KS_NEW(struct vcpu));
	/* A thread that moved to another CPU while the rings were emptied is seen out of order. */
	now.is_stale = sample->time_ns < last->time_ns;
	now.time_ns = KS_MAX(last->time_ns, sample->time_ns);

	bool has_changed = !last->time_ns || now.is_stale || last->is_stale ||
			   last->space != now.space || last->is_nested != now.is_nested ||
			   !is_same_task(&last->task, &now.task);

	*last = now;
	if (!has_changed)
		return;

	struct ks_guest_task_chunk chunk = {
		sample->pid,   sample->tid,
		now.task.pid,  now.task.tid,
		now.space,     now.task.comm,
		now.is_nested, ks_task_log_cgroup(log, now.task.cgroup_gva)
	};

	ks_guest_task_chunk_encode(out->records, out->id, sample->time_ns - 1, &chunk);
}

static void put_mapping(const struct ks_guest_output *out, const struct ks_guest_space *space,
			const struct ks_guest_region *region, uint64_t time_ns)
{
	const struct ks_guest_mapping *mapping = &region->mapping;
	struct ks_guest_mapping_chunk chunk = {
		.vmm_pid = out->vm->pid,
		.space = space->number,
		.start = mapping->start,
		.end = mapping->end,
		.offset = mapping->offset,
		.build_id = region->build_id,
		.path = region->file ? region->file->path : KS_GUEST_ANONYMOUS_PATH,
		.file = region->file ? region->file->number : 0,
	};

	ks_guest_mapping_chunk_encode(out->records, out->id, time_ns, &chunk);
}

static void withdraw_region(const struct ks_guest_output *out, struct ks_guest_space *space,
			    struct ks_guest_region *region, uint64_t time_ns)
{
	ks_guest_unmapping_chunk_encode(
		out->records, out->id, ks_time_of_change(&space->announced_ns, time_ns),
		&(struct ks_guest_unmapping_chunk){ out->vm->pid, space->number,
						    region->mapping.start, region->mapping.end });
	region->is_announced = false;
}

/* Makes the recording say that @region is at @gva, or with NULL that nothing is known there. */
static void announce_region(const struct ks_guest_output *out, struct ks_guest_space *space,
			    struct ks_guest_region *region, uint64_t gva, uint64_t time_ns)
{
	if (region && region->is_announced)
		return;
	KS_VEC_FOR_EACH(other, &space->regions)
		if ((*other)->is_announced && (region ? ks_guest_regions_overlap(*other, region)
						      : ks_guest_region_holds(*other, gva)))
			withdraw_region(out, space, *other, time_ns);
	if (!region)
		return;
	region->is_announced = true;
	put_mapping(out, space, region, ks_time_of_change(&space->announced_ns, time_ns));
}

void ks_task_log_frames(struct ks_task_log *log, const struct ks_snapshot *snapshot,
			const struct ks_guest_stack *stack, uint64_t time_ns)
{
	struct ks_guest_space *space = ks_guest_spaces_get(log->spaces, &snapshot->task);

	for (size_t i = stack->kernel_count; i < stack->count; i++) {
		struct ks_guest_region_match match = stack->mappings[i - stack->kernel_count];
		bool is_known = match.is_certain && match.region->mapping.is_code;

		announce_region(log->out, space, is_known ? match.region : NULL, stack->ips[i],
				time_ns);
		if (is_known && match.region->file)
			ks_function_log_add(&log->functions, log->out, match.region->file,
					    ks_guest_region_offset(match.region, stack->ips[i]),
					    KS_MAX(space->announced_ns, time_ns - 1));
	}
}
