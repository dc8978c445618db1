#include "machine/model/jit.h"

#include "base/text.h"

/* A process has several if it holds several JIT compilers. */
#define MAX_LOGS 4
/* This is for all processes together, and takes about 1 GiB. */
#define MAX_MAPPINGS ((size_t)16 << 20)

struct replay {
	const struct ks_jit_log *log;
	size_t next; /* the first change that has not been applied */
	int32_t pid; /* whose changes count; a child of fork(2) may write to its parent's file */
};

struct ks_jit_process {
	int32_t pid;
	struct ks_maps maps;
	struct replay replays[MAX_LOGS];
	size_t replay_count;
	uint64_t due_ns; /* of the next change; UINT64_MAX if none is left */
	bool is_listed;	 /* among the unfinished */
	const char *warning;
};

struct ks_jit *ks_machines_jit(struct ks_machines *machines)
{
	return machines->jit = machines->jit ?: KS_NEW(struct ks_jit);
}

void ks_jit_free(struct ks_jit *jit)
{
	if (!jit)
		return;
	KS_MAP_FOR_EACH(slot, &jit->logs) {
		struct ks_jit_log *log = slot->value;

		ks_jitdump_fini(&log->dump);
		free(log->source);
		free(log);
	}
	ks_map_fini(&jit->logs);
	KS_VEC_FOR_EACH(process, &jit->processes) {
		ks_maps_fini(&(*process)->maps);
		free(*process);
	}
	free(jit->processes.items);
	free(jit->unfinished.items);
	free(jit);
}

static struct ks_jit_process *state_of(struct ks_machines *machines, struct ks_process *process)
{
	struct ks_jit *jit = ks_machines_jit(machines);

	if (!process->jit) {
		process->jit = KS_NEW(struct ks_jit_process);
		process->jit->pid = process->pid;
		process->jit->due_ns = UINT64_MAX;
		KS_VEC_PUSH(&jit->processes, process->jit);
	}
	return process->jit;
}

/* Drops all code of @state. Leaving it as it was would give later samples the wrong names. */
static void stop(struct ks_jit *jit, struct ks_jit_process *state)
{
	jit->mappings -= state->maps.count;
	ks_maps_fini(&state->maps);
	state->replay_count = 0;
	state->due_ns = UINT64_MAX;
}

static void account(struct ks_machines *machines, struct ks_jit_process *state, size_t before)
{
	machines->jit->mappings += state->maps.count - before;
	if (machines->jit->mappings <= MAX_MAPPINGS)
		return;
	ks_warn(machines->notes,
		"too much code of JIT compilers is in use at once; that of process %d gets no "
		"further names",
		state->pid);
	stop(machines->jit, state);
}

static void insert(const struct ks_jit *jit, struct ks_jit_process *state, uint64_t time_ns,
		   struct ks_mapping mapping)
{
	ks_maps_insert(&state->maps, mapping);
	if (jit->watcher.on_code)
		jit->watcher.on_code(jit->watcher.context, state->pid, time_ns, mapping);
}

static bool is_placed(const struct ks_jit_process *state, const struct ks_mapping *function)
{
	const struct ks_mapping *found = ks_maps_find(&state->maps, function->start);

	return found && found->dso == function->dso &&
	       found->offset + (function->start - found->start) == function->offset;
}

static void apply(const struct ks_jit *jit, struct ks_jit_process *state,
		  const struct ks_jit_log *log, const struct ks_jit_change *change)
{
	struct ks_mapping now = { change->address, change->address + change->size, change->offset,
				  log->dso };
	struct ks_mapping before = { change->old_address, change->old_address + change->size,
				     change->offset, log->dso };

	if (!log->is_timed) {
		if (is_placed(state, &now))
			return;
		if (ks_maps_overlap(&state->maps, now.start, now.end))
			now.offset = KS_JIT_NO_CODE;
	} else if (change->old_address && is_placed(state, &before)) {
		before.offset = KS_JIT_NO_CODE;
		insert(jit, state, change->time, before);
	}
	insert(jit, state, log->is_timed ? change->time : 0, now);
}

static uint64_t due_ns_of(const struct replay *replay)
{
	const struct ks_jit_log *log = replay->log;

	if (replay->next == log->dump.changes.len)
		return UINT64_MAX;
	return log->is_timed ? log->dump.changes.items[replay->next].time : 0;
}

/* Updates state->due_ns, and returns the replay that is due then, or NULL. */
static struct replay *next_replay(struct ks_jit_process *state)
{
	struct replay *first = NULL;

	state->due_ns = UINT64_MAX;
	for (struct replay *replay = state->replays; replay < state->replays + state->replay_count;
	     replay++) {
		if (due_ns_of(replay) < state->due_ns) {
			state->due_ns = due_ns_of(replay);
			first = replay;
		}
	}
	return first;
}

static void advance(struct ks_machines *machines, struct ks_jit_process *state, uint64_t time_ns)
{
	for (struct replay *replay; state->due_ns <= time_ns && (replay = next_replay(state)) &&
				    state->due_ns <= time_ns;) {
		const struct ks_jit_change *change =
			&replay->log->dump.changes.items[replay->next++];
		size_t before = state->maps.count;

		if (change->pid != replay->pid)
			continue;
		apply(machines->jit, state, replay->log, change);
		account(machines, state, before);
	}
}

static void schedule(struct ks_jit *jit, struct ks_jit_process *state)
{
	if (!next_replay(state))
		return;
	jit->due_ns = KS_MIN(jit->due_ns, state->due_ns);
	if (!state->is_listed)
		KS_VEC_PUSH(&jit->unfinished, state);
	state->is_listed = true;
}

void ks_jit_advance_all(struct ks_machines *machines, uint64_t time_ns)
{
	struct ks_jit *jit = machines->jit;

	if (!jit || time_ns < jit->due_ns)
		return;
	jit->due_ns = UINT64_MAX;
	KS_VEC_FOR_EACH(state, &jit->unfinished) {
		advance(machines, *state, time_ns);
		jit->due_ns = KS_MIN(jit->due_ns, (*state)->due_ns);
		(*state)->is_listed = (*state)->due_ns != UINT64_MAX;
	}
	KS_VEC_KEEP(state, &jit->unfinished, (*state)->is_listed);
}

void ks_jit_follow(struct ks_machines *machines, struct ks_process *process,
		   const struct ks_jit_log *log, bool is_writer)
{
	struct ks_jit_process *state = state_of(machines, process);

	for (size_t i = 0; i < state->replay_count; i++)
		if (state->replays[i].log == log)
			return;
	/* Beyond the limit, the oldest makes room. It is likely to be that of an ancestor. */
	if (state->replay_count == MAX_LOGS)
		memmove(state->replays, state->replays + 1,
			--state->replay_count * sizeof(*state->replays));
	state->replays[state->replay_count++] =
		(struct replay){ log, .pid = is_writer ? log->dump.pid : process->pid };
	schedule(machines->jit, state);
}

void ks_jit_defer_warning(struct ks_machines *machines, struct ks_process *process, char *text)
{
	state_of(machines, process)->warning = ks_machines_pool(machines, text);
}

void ks_jit_place(struct ks_machines *machines, struct ks_process *process,
		  struct ks_mapping mapping)
{
	struct ks_jit_process *state = state_of(machines, process);
	size_t before = state->maps.count;

	ks_maps_insert(&state->maps, mapping);
	account(machines, state, before);
}

bool ks_jit_is_scratch(const char *path)
{
	return ks_user_dso_kind(path) == KS_DSO_ANONYMOUS || ks_starts_with(path, "/memfd:") ||
	       ks_starts_with(path, "/dev/shm/");
}

const struct ks_mapping *ks_jit_find(struct ks_machines *machines, struct ks_process *process,
				     uint64_t time_ns, uint64_t address,
				     const struct ks_mapping *below)
{
	struct ks_jit_process *state = process->jit;

	advance(machines, state, time_ns);

	const struct ks_mapping *function = ks_maps_find(&state->maps, address);

	if (function && function->offset < KS_JIT_NO_CODE)
		return function;
	if (state->warning && (!below || ks_jit_is_scratch(below->dso->path)))
		ks_warn(machines->notes, "%s", KS_TAKE(state->warning));
	return below;
}

bool ks_jit_overlaps(const struct ks_process *process, uint64_t start, uint64_t end)
{
	return ks_maps_overlap(&process->jit->maps, start, end);
}

void ks_jit_apply_mapping(struct ks_machines *machines, struct ks_process *process,
			  uint64_t time_ns, const struct ks_mapping *mapping)
{
	struct ks_jit_process *state = process->jit;

	advance(machines, state, time_ns);
	/* mprotect(2) is recorded as a new mapping, and leaves the code where it is. */
	if (ks_jit_is_scratch(mapping->dso->path))
		return;

	size_t before = state->maps.count;

	ks_maps_insert(&state->maps,
		       (struct ks_mapping){ mapping->start, mapping->end, .dso = NULL });
	account(machines, state, before);
}

void ks_jit_inherit(struct ks_machines *machines, struct ks_process *child,
		    struct ks_process *parent, uint64_t time_ns)
{
	struct ks_jit_process *from = parent->jit, *to = state_of(machines, child);

	advance(machines, from, time_ns);
	ks_maps_copy(&to->maps, &from->maps);
	to->warning = from->warning;
	for (; to->replay_count < from->replay_count; to->replay_count++) {
		to->replays[to->replay_count] = from->replays[to->replay_count];
		to->replays[to->replay_count].pid = child->pid;
	}
	schedule(machines->jit, to);
	account(machines, to, 0);
}

void ks_jit_forget(struct ks_machines *machines, struct ks_process *process)
{
	stop(machines->jit, KS_TAKE(process->jit));
}
