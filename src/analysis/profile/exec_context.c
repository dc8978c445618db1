#include "analysis/profile/exec_context.h"

/* A thread's samples mostly share a context, so caching it saves the filter and the interner. */
struct cached_context {
	const struct ks_thread *thread;
	const struct ks_attr *attr;
	const struct ks_machine *machine;
	const char *guest_comm, *guest_cgroup;
	uint64_t generation;
	int32_t cpu, guest_pid;
	enum ks_mode mode;
	const struct ks_exec_context *ctx;
};

static void clear_cache(struct ks_exec_contexts *contexts)
{
	ks_map_fini(&contexts->cache);
	ks_arena_fini(&contexts->cache_arena);
	contexts->generation++;
}

void ks_exec_contexts_fini(struct ks_exec_contexts *contexts)
{
	free(KS_TAKE(contexts->list.items));
	contexts->list.len = contexts->list.cap = 0;
	ks_interner_fini(&contexts->keys);
	ks_arena_fini(&contexts->arena);
	clear_cache(contexts);
}

void ks_exec_contexts_keep(struct ks_exec_contexts *contexts, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(ctx, &contexts->list) {
		ks_sweep_keep_process(sweep, (*ctx)->process);
		ks_sweep_keep_machine(sweep, (*ctx)->guest);
		ks_sweep_keep_string(sweep, (*ctx)->comm);
		ks_sweep_keep_string(sweep, (*ctx)->guest_comm);
		ks_sweep_keep_string(sweep, (*ctx)->guest_cgroup);
	}
	clear_cache(contexts);
}

static const struct ks_exec_context *intern_context(struct ks_exec_contexts *contexts,
						    const struct cached_context *cached)
{
	static const struct ks_process no_vmm = { .pid = -1 };
	const struct ks_thread *thread = cached->thread;
	unsigned int details = contexts->details;
	const struct ks_process *process =
		details & KS_POOL_OUTSIDE_VMS && !thread->process->vm ? &no_vmm : thread->process;
	const struct ks_machine *guest = ks_mode_is_guest(cached->mode) ? cached->machine : NULL;
	struct ks_exec_context ctx = {
		.attr = cached->attr,
		.process = details & KS_POOL_PROCESSES ? NULL : process,
		.guest = details & KS_POOL_PROCESSES ? NULL : guest,
		.comm = details & KS_BY_COMM ? thread->comm : NULL,
		.guest_comm = details & KS_BY_GUEST_TASK ? cached->guest_comm : NULL,
		.guest_cgroup = details & KS_BY_GUEST_CGROUP ? cached->guest_cgroup : NULL,
		.tid = details & KS_BY_TID ? thread->tid : -1,
		.vcpu = details & KS_BY_VCPU ? thread->vcpu : -1,
		.cpu = cached->cpu,
		.guest_pid = details & KS_BY_GUEST_TASK ? cached->guest_pid : -1,
		.mode = cached->mode,
	};

	ctx.number = ks_intern(&contexts->keys, &ctx, offsetof(struct ks_exec_context, number));
	ctx.process = process;
	ctx.guest = guest;
	if (ctx.number == contexts->list.len)
		KS_VEC_PUSH(&contexts->list, ks_arena_copy(&contexts->arena, &ctx, sizeof(ctx)));
	return contexts->list.items[ctx.number];
}

static int32_t cpu_of(const struct ks_exec_contexts *contexts, const struct ks_event *sample)
{
	return contexts->details & KS_BY_CPU ? sample->cpu : -1;
}

static KS_NOINLINE const struct ks_exec_context *fill_cache(struct ks_exec_contexts *contexts,
							    uint64_t key,
							    const struct ks_event *sample,
							    const struct ks_origin *origin)
{
	struct cached_context *cached = ks_map_get(&contexts->cache, key);

	if (!cached) {
		cached = KS_ARENA_NEW(&contexts->cache_arena, struct cached_context);
		ks_map_put(&contexts->cache, key, cached);
	}
	*cached = (struct cached_context){
		.thread = origin->thread,
		.attr = sample->attr,
		.machine = origin->machine,
		.guest_comm = origin->guest_comm,
		.guest_cgroup = origin->guest_cgroup,
		.generation = contexts->generation,
		.cpu = cpu_of(contexts, sample),
		.guest_pid = origin->guest_pid,
		.mode = origin->frame.mode,
	};
	if (ks_filter_takes_mode(contexts->filter, cached->mode) &&
	    ks_filter_takes_thread(contexts->filter, contexts->machines, origin->thread) &&
	    ks_filter_takes_guest_task(contexts->filter, origin->guest_pid, origin->guest_comm))
		cached->ctx = intern_context(contexts, cached);
	return cached->ctx;
}

const struct ks_exec_context *ks_exec_context_of(struct ks_exec_contexts *contexts,
						 const struct ks_event *sample,
						 const struct ks_origin *origin)
{
	int32_t cpu = cpu_of(contexts, sample);
	uint64_t key = (uintptr_t)origin->thread + origin->frame.mode +
		       ((uint64_t)(sample->attr->index * 1021 + (uint32_t)cpu) << 44);
	const struct cached_context *cached = ks_map_get(&contexts->cache, key);

	/* A sample can reveal a VMM or a vCPU, which makes the cache stale. */
	contexts->generation += contexts->discoveries != contexts->machines->discoveries;
	contexts->discoveries = contexts->machines->discoveries;
	if (KS_LIKELY(cached && cached->generation == contexts->generation &&
		      cached->thread == origin->thread && cached->mode == origin->frame.mode &&
		      cached->attr == sample->attr && cached->cpu == cpu &&
		      cached->machine == origin->machine &&
		      cached->guest_pid == origin->guest_pid &&
		      cached->guest_comm == origin->guest_comm &&
		      cached->guest_cgroup == origin->guest_cgroup))
		return cached->ctx;
	return fill_cache(contexts, key, sample, origin);
}
