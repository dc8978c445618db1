#include "capture/guests/wait_log.h"

#include <xxhash.h>

#include "perfdata/chunks/wait_chunks.h"

#define MAX_TRIES 2
/* Idle tasks can be thousands, and their stacks stay. They get one part in so many of a slice. */
#define IDLE_SLICE_PARTS 3
#define MAX_FAVOURED 128
#define FAVOURED_SLICE_PARTS 3

_Static_assert(KS_GUEST_MAX_FRAMES + KS_GUEST_MAX_USER_FRAMES <= KS_MAX_WAIT_FRAMES,
	       "a stack fits in a chunk");

struct watched_task {
	struct ks_listed_task seen; /* when the walk last came by */
	uint64_t seen_ns;
	uint64_t owed_ns; /* of an idle task: its time so far, which waits for its stack */
	uint64_t digest;  /* of its latest WAIT chunk; 0 if there is none */
	uint32_t walk;	  /* the number of the last walk that found it */
	bool has_run;	  /* during the recording */
	bool is_favoured;
	bool has_stack; /* that chunk has the stack of its present sleep */
};

struct ks_wait_log {
	struct ks_wait_tools tools;
	unsigned int kinds;
	struct ks_scheduler_text scheduler;
	uint32_t orc_serial; /* of the code, when the stacks were unwound */
	struct ks_task_list list;
	struct ks_task_walk walk;
	uint32_t walks;	     /* that have ended */
	uint64_t walked_ns;  /* when the last of them did, or the first began */
	struct ks_map tasks; /* by tid */
	/* The tids of tasks that have been blocked. They stay, or long waits would count too much.
	 */
	struct ks_ints favoured;
	size_t favoured_turn;
	bool is_mid_walk;

	/* These are of the present slice. */
	const struct ks_wait_slice *slice;
	uint64_t time_ns, idle_left_ns;
	struct ks_wait_samples samples;
};

struct ks_wait_log *ks_wait_log_new(struct ks_wait_tools tools, unsigned int kinds)
{
	struct ks_wait_log *log = KS_NEW(struct ks_wait_log);

	log->tools = tools;
	log->kinds = kinds;
	log->list.kernel = tools.loads->code->kernel;
	log->walk.list = &log->list;
	return log;
}

void ks_wait_log_free(struct ks_wait_log *log)
{
	if (!log)
		return;
	KS_MAP_FOR_EACH(slot, &log->tasks)
		free(slot->value);
	ks_map_fini(&log->tasks);
	ks_task_walk_fini(&log->walk);
	ks_ints_fini(&log->favoured);
	free(log->samples.items);
	free(log);
}

void ks_wait_log_restart(struct ks_wait_log *log)
{
	KS_MAP_FOR_EACH(slot, &log->tasks) {
		struct watched_task *task = slot->value;

		task->digest = 0;
		task->has_stack = false;
	}
}

/* ---- Writing ---- */

static void put_samples(struct ks_wait_log *log)
{
	const struct ks_guest_output *out = log->tools.task_log->out;

	log->samples.vmm_pid = out->vm->pid;
	ks_wait_samples_encode(out->records, out->id, log->time_ns, &log->samples);
	log->samples.len = 0;
}

static void add_sample(struct ks_wait_log *log, struct watched_task *task)
{
	KS_VEC_PUSH(&log->samples, (struct ks_wait_sample){ task->seen.task.tid, task->owed_ns });
	task->owed_ns = 0;
}

/*
 * Most tasks go back to sleep where they slept before, and need no new chunk. @code_version
 * changes whenever the same addresses may have come to mean other code.
 */
static void put_wait(struct ks_wait_log *log, struct watched_task *task,
		     const struct ks_wait_chunk *wait, uint64_t code_version)
{
	const struct ks_guest_output *out = log->tools.task_log->out;
	KS_SCOPED(ks_buf) undated = { 0 };

	ks_wait_chunk_encode(&undated, 0, 0, wait);

	uint64_t digest = XXH3_64bits_withSeed(undated.items, undated.len, code_version) | 1;

	if (digest != task->digest)
		ks_wait_chunk_encode(out->records, out->id, log->time_ns, wait);
	task->digest = digest;
}

static struct ks_wait_chunk wait_of(const struct ks_wait_log *log, const struct watched_task *task,
				    enum ks_wait_kind kind)
{
	return (struct ks_wait_chunk){ log->tools.task_log->out->vm->pid,
				       task->seen.task.pid,
				       task->seen.task.tid,
				       .kind = kind,
				       .comm = task->seen.task.comm,
				       .cgroup = "" };
}

/* An idle task has woken or ended before its stack had its turn. Its time still counts. */
static void settle_owed(struct ks_wait_log *log, struct watched_task *task)
{
	if (!task->owed_ns)
		return;

	const struct ks_wait_chunk wait = wait_of(log, task, KS_WAIT_IDLE);

	put_wait(log, task, &wait, 0);
	add_sample(log, task);
	put_samples(log);
}

/* ---- Stacks ---- */

/* A task that has woken and sleeps again in the same way is as good a sample. */
static bool copy_stack(struct ks_wait_log *log, struct watched_task *task)
{
	struct ks_listed_task now = task->seen;

	for (int tries = 0; tries < MAX_TRIES && now.state == task->seen.state; tries++) {
		if (ks_saved_stack_copy(log->slice->saved, &log->list, &now)) {
			task->seen = now;
			return true;
		}
	}
	return false;
}

/* Fills in the frames of the stack that was just copied, and returns the version of their code. */
static uint64_t unwind(struct ks_wait_log *log, struct ks_wait_chunk *wait)
{
	const struct ks_wait_tools *tools = &log->tools;
	struct ks_snapshot *snapshot = &log->slice->saved->snapshot;
	struct ks_guest_code *code = tools->loads->code;
	struct ks_guest_stack stack;
	uint32_t generation;

	snapshot->uevent_seqnum = tools->loads->latest.uevent;
	/* Naming the frames may show that a module was replaced, and the wrong tables were used. */
	do {
		generation = code->generation;
		ks_unwind_kernel(tools->solver, snapshot, &stack);
		ks_kernel_log_frames(tools->kernel_log, snapshot, &stack, log->time_ns);
	} while (generation != code->generation);
	ks_unwind_user(tools->unwinder, code->kernel, tools->task_log->spaces, snapshot, &stack);
	wait->count = (uint16_t)stack.count;
	wait->kernel_count = (uint16_t)stack.kernel_count;
	wait->is_whole = stack.reaches_outermost;
	memcpy(wait->ips, stack.ips, stack.count * sizeof(*stack.ips));
	while (wait->wchan + 1 < wait->kernel_count &&
	       ks_scheduler_text_holds(&log->scheduler, stack.ips[wait->wchan]))
		wait->wchan++;
	if (stack.count == stack.kernel_count)
		return code->generation;
	ks_task_log_frames(tools->task_log, snapshot, &stack, log->time_ns);

	const struct ks_guest_space *space =
		ks_guest_spaces_get(tools->task_log->spaces, &snapshot->task);

	wait->space = space->number;
	return ks_hash_pair(code->generation, space->announced_ns);
}

/* A stack that changed while it was copied is dropped. The task was asleep all the same. */
static void describe_wait(struct ks_wait_log *log, struct watched_task *task,
			  enum ks_wait_kind kind)
{
	struct ks_wait_chunk wait = wait_of(log, task, kind);
	char name[KS_TASK_NAME_BYTES];

	ks_task_name(&log->list, &task->seen, name);
	task->has_stack = copy_stack(log, task);

	uint64_t code_version = task->has_stack ? unwind(log, &wait) : 0;

	wait.comm = name;
	wait.cgroup =
		ks_task_log_cgroup(log->tools.task_log, ks_task_cgroup(&log->list, &task->seen));
	put_wait(log, task, &wait, code_version);
}

/* ---- Sampling ---- */

/* Returns KS_WAIT_KINDS for a task that does not sleep, and a kernel's thread that awaits work. */
static enum ks_wait_kind kind_of(const struct watched_task *task)
{
	if (task->seen.is_blocked)
		return KS_WAIT_BLOCKED;
	if (task->seen.is_kernel_thread || strchr("RZX", task->seen.state))
		return KS_WAIT_KINDS;
	return task->has_run ? KS_WAIT_SLEEPING : KS_WAIT_IDLE;
}

static struct watched_task *follow(struct ks_wait_log *log, const struct ks_listed_task *found)
{
	struct watched_task *task = ks_map_get(&log->tasks, (uint32_t)found->task.tid);
	bool counts_runs = KS_HAS_MEMBERS(log->list.at.switches);

	if (!task) {
		task = KS_NEW(struct watched_task);
		task->seen_ns = log->walked_ns;
		task->has_run = log->walks || !counts_runs || found->state == 'R';
		ks_map_put(&log->tasks, (uint32_t)found->task.tid, task);
	} else if (!counts_runs || !ks_task_has_not_run(&task->seen, found)) {
		settle_owed(log, task);
		task->has_run = true;
		task->has_stack = false;
	}
	task->seen = *found;
	task->walk = log->walks;
	return task;
}

static void sample_task(struct ks_wait_log *log, const struct ks_listed_task *found,
			uint64_t now_ns)
{
	struct watched_task *task = follow(log, found);
	enum ks_wait_kind kind = kind_of(task);
	uint64_t elapsed_ns = now_ns - task->seen_ns;

	task->seen_ns = now_ns;
	if (!(log->kinds & KS_WAIT_BIT(kind)))
		return;
	if (kind == KS_WAIT_BLOCKED && !task->is_favoured && log->favoured.len < MAX_FAVOURED) {
		task->is_favoured = true;
		KS_VEC_PUSH(&log->favoured, found->task.tid);
	}
	task->owed_ns += elapsed_ns;
	if (!task->has_stack && kind == KS_WAIT_IDLE && !log->idle_left_ns) {
		/* One whose stack could not be read has had its turn, and has a chunk. */
		if (!task->digest)
			return;
	} else if (!task->has_stack) {
		describe_wait(log, task, kind);
		if (kind == KS_WAIT_IDLE)
			log->idle_left_ns -=
				KS_MIN(log->idle_left_ns, log->slice->now_ns() - now_ns);
	}
	add_sample(log, task);
}

static void sample_favoured(struct ks_wait_log *log, uint64_t until_ns)
{
	for (size_t left = log->favoured.len; left; left--) {
		int32_t tid = log->favoured.items[log->favoured_turn++ % log->favoured.len];
		const struct watched_task *task = ks_map_get(&log->tasks, (uint32_t)tid);
		struct ks_listed_task found = task->seen;
		uint64_t now_ns = log->slice->now_ns();

		if (ks_task_reread(&log->list, &found))
			sample_task(log, &found, now_ns);
		if (now_ns >= until_ns)
			break;
	}
	/* The walk may come by one of them, and give it another stack. */
	put_samples(log);
}

static void forget_ended(struct ks_wait_log *log)
{
	KS_SCOPED(ks_ints) ended = { 0 };

	KS_MAP_FOR_EACH(slot, &log->tasks)
		if (((const struct watched_task *)slot->value)->walk != log->walks)
			KS_VEC_PUSH(&ended, (int32_t)slot->key);
	KS_VEC_FOR_EACH(tid, &ended) {
		KS_AUTO_FREE struct watched_task *task = ks_map_remove(&log->tasks, (uint32_t)*tid);

		settle_owed(log, task);
	}
	KS_VEC_KEEP(tid, &log->favoured, ks_map_get(&log->tasks, (uint32_t)*tid));
}

static void end_walk(struct ks_wait_log *log, const char *obstacle, uint64_t now_ns)
{
	const struct ks_guest_output *out = log->tools.task_log->out;

	ks_wait_walk_chunk_encode(out->records, out->id, log->time_ns,
				  &(struct ks_wait_walk_chunk){
					  out->vm->pid, now_ns - log->walked_ns,
					  (uint8_t)log->kinds, log->walk.is_partial, obstacle });
	forget_ended(log);
	ks_task_walk_fini(&log->walk);
	log->walks++;
	log->walked_ns = now_ns;
}

const char *ks_wait_log_obstacle(struct ks_wait_log *log)
{
	struct ks_guest_code *code = log->tools.loads->code;
	bool has_more_rules = ks_guest_code_has_orc(code) && log->orc_serial != code->orc_serial;

	/* Tables that have become resident give better stacks. */
	if (!log->list.is_prepared || log->list.kernel_serial != log->list.kernel->serial ||
	    has_more_rules) {
		log->orc_serial = code->orc_serial;
		log->scheduler = ks_scheduler_text_find(log->list.kernel);
		ks_wait_log_restart(log);
	}
	return ks_task_list_prepare(&log->list);
}

static void walk_on(struct ks_wait_log *log)
{
	uint64_t now_ns = log->slice->now_ns();
	struct ks_listed_task found;

	ks_task_walk_resume(&log->walk);
	do {
		log->is_mid_walk = ks_task_walk_next(&log->walk, &found);
		if (log->is_mid_walk)
			sample_task(log, &found, now_ns);
		else
			end_walk(log, ks_saved_stacks_obstacle(&log->list), now_ns);
	} while (log->is_mid_walk && (now_ns = log->slice->now_ns()) < log->slice->until_ns);
	put_samples(log);
}

void ks_wait_log_sample(struct ks_wait_log *log, const struct ks_wait_slice *slice)
{
	uint64_t now_ns = slice->now_ns(),
		 left_ns = slice->until_ns - KS_MIN(slice->until_ns, now_ns);
	bool was_mid_walk = log->is_mid_walk;

	log->walked_ns = log->walked_ns ?: slice->since_ns ?: now_ns;
	log->slice = slice;
	log->time_ns = slice->time_ns;
	log->idle_left_ns = slice->is_last && was_mid_walk ? 0 : left_ns / IDLE_SLICE_PARTS;
	if (was_mid_walk)
		sample_favoured(log, now_ns + left_ns / FAVOURED_SLICE_PARTS);
	walk_on(log);
	if (slice->is_last && was_mid_walk && !log->is_mid_walk)
		walk_on(log);
}

void ks_wait_log_flush(struct ks_wait_log *log, uint64_t time_ns)
{
	log->time_ns = time_ns;
	KS_MAP_FOR_EACH(slot, &log->tasks)
		settle_owed(log, slot->value);
}
