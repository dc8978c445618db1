#include "analysis/profile/waits.h"

#include "base/text.h"

/* The members before this one tell waits apart, together with the frames. */
#define KEY_BYTES offsetof(struct ks_task_wait, frames)

void ks_waits_fini(struct ks_waits *waits)
{
	free(waits->list.items);
	free(waits->vms.items);
	free(waits->scratch.items);
	ks_interner_fini(&waits->keys);
	ks_map_fini(&waits->by_task);
	ks_map_fini(&waits->by_vm);
	ks_arena_fini(&waits->arena);
}

/* Returns NULL for a VM that is not chosen. */
static struct ks_machine *chosen_vm(const struct ks_waits *waits, int32_t pid)
{
	struct ks_machine *vm = pid > 0 ? ks_machines_get(waits->machines, pid) : NULL;

	return vm && ks_filter_takes_thread(waits->filter, waits->machines, vm->leader) ? vm : NULL;
}

/* Returns how much of the @span_ns before @time_ns lies in the chosen time. */
static uint64_t chosen_ns(const struct ks_waits *waits, uint64_t time_ns, uint64_t span_ns)
{
	const struct ks_time_range *range = &waits->filter->time;
	uint64_t from_ns = KS_MAX(time_ns - KS_MIN(time_ns, span_ns), range->from_ns);
	uint64_t to_ns = KS_MIN(time_ns, range->to_ns ?: UINT64_MAX);

	return to_ns - KS_MIN(to_ns, from_ns);
}

static uint64_t key_of_task(int32_t vmm_pid, int32_t tid)
{
	return ks_key_of_pair((uint32_t)vmm_pid, (uint32_t)tid);
}

/* Frames are placed at once, since mappings and modules may change while the task sleeps. */
static void put_frames(struct ks_buf *out, const struct ks_waits *waits, struct ks_machine *vm,
		       const struct ks_wait_chunk *chunk, uint64_t time_ns)
{
	const struct ks_process *space = ks_map_get(&vm->spaces, chunk->space);
	const struct ks_origin origin = { vm->leader, vm, .time_ns = time_ns,
					  .guest_pid = chunk->pid,
					  .user_maps = space ? &space->maps : NULL };

	for (size_t i = 0; i < chunk->count; i++) {
		bool in_kernel = i < chunk->kernel_count;
		/* A kernel's return address may lie past the end of its function. */
		struct ks_frame frame =
			ks_origin_locate(waits->machines, &origin,
					 in_kernel ? KS_MODE_GUEST_KERNEL : KS_MODE_GUEST_USER,
					 chunk->ips[i] - (in_kernel && i));

		ks_buf_put(out, &frame, sizeof(frame));
	}
}

static struct ks_task_wait *intern_wait(struct ks_waits *waits, struct ks_machine *vm,
					const struct ks_wait_chunk *chunk, uint64_t time_ns)
{
	struct ks_string_pool *strings = &waits->machines->strings;
	struct ks_task_wait wait = {
		vm,
		ks_pool_string(strings, chunk->comm),
		*chunk->cgroup ? ks_pool_string(strings, chunk->cgroup) : NULL,
		chunk->pid,
		chunk->tid,
		chunk->kind,
		chunk->is_whole ? KS_STACK_WHOLE : KS_STACK_CUT,
		chunk->count,
		.wchan = chunk->wchan,
	};
	KS_SCOPED(ks_buf) key = { 0 };

	put_frames(&key, waits, vm, chunk, time_ns);
	ks_buf_put(&key, &wait, KEY_BYTES);

	uint32_t number = ks_intern(&waits->keys, key.items, key.len);

	wait.number = number;
	wait.frames = waits->keys.keys.items[number].data;
	if (number == waits->list.len)
		KS_VEC_PUSH(&waits->list, ks_arena_copy(&waits->arena, &wait, sizeof(wait)));
	return waits->list.items[number];
}

static void take_wait(struct ks_waits *waits, struct ks_cursor *body, uint64_t time_ns)
{
	struct ks_wait_chunk chunk;

	ks_wait_chunk_get(body, &chunk);
	if (body->failed)
		return;

	struct ks_machine *vm = chosen_vm(waits, chunk.vmm_pid);
	uint64_t key = key_of_task(chunk.vmm_pid, chunk.tid);

	if (vm && chunk.kind < KS_WAIT_KINDS &&
	    ks_filter_takes_guest_task(waits->filter, chunk.pid, chunk.comm))
		ks_map_put(&waits->by_task, key, intern_wait(waits, vm, &chunk, time_ns));
	else
		ks_map_remove(&waits->by_task, key);
}

static void add_to_times(struct ks_waits *waits, const struct ks_task_wait *wait, uint64_t time_ns,
			 uint64_t waited_ns)
{
	uint64_t to_ns = KS_MIN(time_ns, waits->filter->time.to_ns ?: UINT64_MAX);

	ks_time_axis_reach(waits->times->axis, to_ns - waited_ns);
	ks_time_axis_reach(waits->times->axis, to_ns);
	ks_series_spread(waits->times, wait->number, to_ns - waited_ns, to_ns, waited_ns);
}

static void take_samples(struct ks_waits *waits, struct ks_cursor *body, uint64_t time_ns)
{
	struct ks_wait_samples *samples = &waits->scratch;

	ks_wait_samples_get(body, samples);
	KS_VEC_FOR_EACH(sample, samples) {
		struct ks_task_wait *wait =
			ks_map_get(&waits->by_task, key_of_task(samples->vmm_pid, sample->tid));
		uint64_t waited_ns = chosen_ns(waits, time_ns, sample->weight_ns);

		if (!wait || !waited_ns)
			continue;
		wait->samples++;
		wait->waited_ns += waited_ns;
		if (waits->times)
			add_to_times(waits, wait, time_ns, waited_ns);
	}
}

static void take_walk(struct ks_waits *waits, struct ks_cursor *body, uint64_t time_ns)
{
	struct ks_wait_walk_chunk chunk = ks_wait_walk_chunk_get(body);
	struct ks_machine *vm = body->failed ? NULL : chosen_vm(waits, chunk.vmm_pid);
	struct ks_waits_of_vm *of_vm = ks_map_get(&waits->by_vm, (uintptr_t)vm);
	uint64_t sampled_ns = chosen_ns(waits, time_ns, chunk.span_ns);

	if (!vm)
		return;
	if (!of_vm) {
		of_vm = KS_ARENA_NEW(&waits->arena, struct ks_waits_of_vm);
		of_vm->vm = vm;
		ks_map_put(&waits->by_vm, (uintptr_t)vm, of_vm);
		KS_VEC_PUSH(&waits->vms, of_vm);
	}
	of_vm->sampled_ns += sampled_ns;
	of_vm->walks += sampled_ns > 0;
	of_vm->kinds |= chunk.kinds & KS_ALL_WAITS;
	of_vm->is_partial |= chunk.is_partial && sampled_ns;
	of_vm->obstacle =
		*chunk.obstacle ? ks_pool_string(&waits->machines->strings, chunk.obstacle) : NULL;
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_waits *waits = context;

	if (KS_LIKELY(ev->type != KS_RECORD_EVENT_UPDATE) || ev->chunk.kind < KS_CHUNK_WAIT ||
	    ev->chunk.kind > KS_CHUNK_WAIT_WALK)
		return;

	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);

	waits->was_recorded = true;
	if (ev->chunk.kind == KS_CHUNK_WAIT)
		take_wait(waits, &body, ev->time_ns);
	else if (ev->chunk.kind == KS_CHUNK_WAIT_SAMPLES)
		take_samples(waits, &body, ev->time_ns);
	else
		take_walk(waits, &body, ev->time_ns);
	if (body.failed)
		ks_warn(waits->machines->notes,
			"a kvmscope record is malformed; some waits may be missing or wrong");
}

static void on_sweep(void *context, struct ks_sweep *sweep)
{
	const struct ks_waits *waits = context;

	KS_VEC_FOR_EACH(of_vm, &waits->vms) {
		ks_sweep_keep_machine(sweep, (*of_vm)->vm);
		ks_sweep_keep_string(sweep, (*of_vm)->obstacle);
	}
	KS_VEC_FOR_EACH(wait, &waits->list) {
		ks_sweep_keep_machine(sweep, (*wait)->vm);
		ks_sweep_keep_string(sweep, (*wait)->comm);
		ks_sweep_keep_string(sweep, (*wait)->cgroup);
		for (size_t i = 0; i < (*wait)->depth; i++)
			ks_sweep_keep_dso(sweep, (*wait)->frames[i].place.dso);
	}
}

struct ks_observer ks_waits_observer(struct ks_waits *waits)
{
	return (struct ks_observer){ on_event, on_sweep, .context = waits };
}

const struct ks_waits_of_vm *ks_waits_of_vm(const struct ks_waits *waits,
					    const struct ks_machine *vm)
{
	return ks_map_get(&waits->by_vm, (uintptr_t)vm);
}

const char *ks_wait_function(const struct ks_waits *waits, const struct ks_task_wait *wait)
{
	return wait->depth ? ks_place_name(waits->machines, wait->frames[wait->wchan].place).symbol
			   : NULL;
}

bool ks_wait_passes(const struct ks_waits *waits, const struct ks_task_wait *wait,
		    const char *prefix)
{
	for (size_t i = 0; i < wait->depth && wait->frames[i].mode == KS_MODE_GUEST_KERNEL; i++)
		if (ks_starts_with(ks_place_name(waits->machines, wait->frames[i].place).symbol
					   ?: "",
				   prefix))
			return true;
	return false;
}

static int compare_by_task(const void *left, const void *right)
{
	const struct ks_task_wait *a = ((const struct ks_blocked_task *)left)->wait,
				  *b = ((const struct ks_blocked_task *)right)->wait;

	return KS_COMPARE(a->tid, b->tid) ?: KS_COMPARE(b->waited_ns, a->waited_ns);
}

static int compare_by_time(const void *left, const void *right)
{
	const struct ks_blocked_task *a = left, *b = right;

	return KS_COMPARE(b->blocked_ns, a->blocked_ns) ?: KS_COMPARE(a->wait->tid, b->wait->tid);
}

struct ks_blocked_tasks ks_waits_blocked_tasks(const struct ks_waits *waits,
					       const struct ks_machine *vm)
{
	const struct ks_waits_of_vm *of_vm = ks_waits_of_vm(waits, vm);
	struct ks_blocked_tasks tasks = { 0 };
	size_t kept = 0;

	KS_VEC_FOR_EACH(wait, &waits->list)
		if ((*wait)->vm == vm && (*wait)->kind == KS_WAIT_BLOCKED && (*wait)->samples)
			KS_VEC_PUSH(&tasks, (struct ks_blocked_task){
						    *wait, .blocked_ns = (*wait)->waited_ns });
	KS_VEC_SORT(&tasks, compare_by_task);
	KS_VEC_FOR_EACH(task, &tasks) {
		if (kept && tasks.items[kept - 1].wait->tid == task->wait->tid)
			tasks.items[kept - 1].blocked_ns += task->blocked_ns;
		else
			tasks.items[kept++] = *task;
	}
	tasks.len = kept;
	/* The last walk may have been cut short, so a task can have more time than its VM. */
	KS_VEC_FOR_EACH(task, &tasks)
		task->share = (double)task->blocked_ns /
			      (double)KS_MAX(task->blocked_ns, of_vm ? of_vm->sampled_ns : 0);
	KS_VEC_SORT(&tasks, compare_by_time);
	return tasks;
}
