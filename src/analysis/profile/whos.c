#include "analysis/profile/whos.h"

/* A thread's samples mostly come alike. This spares them the filter, and the search for a who. */
struct habit {
	const struct ks_thread *thread;
	const struct ks_attr *attr;
	const struct ks_machine *machine;
	const char *guest_comm;
	uint64_t era;
	int32_t cpu, guest_pid;
	enum ks_mode mode;
	const struct ks_who *who;
};

static void forget_habits(struct ks_whos *whos)
{
	ks_map_fini(&whos->habits);
	ks_arena_fini(&whos->habit_arena);
	whos->era++;
}

void ks_whos_fini(struct ks_whos *whos)
{
	free(KS_TAKE(whos->list.items));
	whos->list.len = whos->list.cap = 0;
	ks_interner_fini(&whos->keys);
	ks_arena_fini(&whos->arena);
	forget_habits(whos);
}

void ks_whos_keep(struct ks_whos *whos, struct ks_sweep *sweep)
{
	KS_VEC_FOR_EACH(who, &whos->list) {
		ks_sweep_keep_process(sweep, (*who)->process);
		ks_sweep_keep_machine(sweep, (*who)->guest);
		ks_sweep_keep_string(sweep, (*who)->comm);
		ks_sweep_keep_string(sweep, (*who)->guest_comm);
	}
	forget_habits(whos);
}

static const struct ks_who *intern_who(struct ks_whos *whos, const struct habit *habit)
{
	static const struct ks_process no_vmm = { .pid = -1 };
	const struct ks_thread *thread = habit->thread;
	unsigned int details = whos->details;
	const struct ks_process *process =
		details & KS_POOL_OUTSIDE_VMS && !thread->process->vm ? &no_vmm : thread->process;
	const struct ks_machine *guest = ks_mode_is_guest(habit->mode) ? habit->machine : NULL;
	struct ks_who who = {
		.attr = habit->attr,
		.process = details & KS_POOL_PROCESSES ? NULL : process,
		.guest = details & KS_POOL_PROCESSES ? NULL : guest,
		.comm = details & KS_BY_COMM ? thread->comm : NULL,
		.guest_comm = details & KS_BY_GUEST_TASK ? habit->guest_comm : NULL,
		.tid = details & KS_BY_TID ? thread->tid : -1,
		.vcpu = details & KS_BY_VCPU ? thread->vcpu : -1,
		.cpu = habit->cpu,
		.guest_pid = details & KS_BY_GUEST_TASK ? habit->guest_pid : -1,
		.mode = habit->mode,
	};

	who.number = ks_intern(&whos->keys, &who, offsetof(struct ks_who, number));
	who.process = process;
	who.guest = guest;
	if (who.number == whos->list.len)
		KS_VEC_PUSH(&whos->list, ks_arena_copy(&whos->arena, &who, sizeof(who)));
	return whos->list.items[who.number];
}

static int32_t cpu_of(const struct ks_whos *whos, const struct ks_event *sample)
{
	return whos->details & KS_BY_CPU ? sample->cpu : -1;
}

static KS_NOINLINE const struct ks_who *learn_habit(struct ks_whos *whos, uint64_t key,
						    const struct ks_event *sample,
						    const struct ks_origin *origin)
{
	struct habit *habit = ks_map_get(&whos->habits, key);

	if (!habit) {
		habit = KS_ARENA_NEW(&whos->habit_arena, struct habit);
		ks_map_put(&whos->habits, key, habit);
	}
	*habit = (struct habit){
		.thread = origin->thread,
		.attr = sample->attr,
		.machine = origin->machine,
		.guest_comm = origin->guest_comm,
		.era = whos->era,
		.cpu = cpu_of(whos, sample),
		.guest_pid = origin->guest_pid,
		.mode = origin->frame.mode,
	};
	if (ks_filter_takes_mode(whos->filter, habit->mode) &&
	    ks_filter_takes_thread(whos->filter, whos->machines, origin->thread))
		habit->who = intern_who(whos, habit);
	return habit->who;
}

const struct ks_who *ks_whos_find(struct ks_whos *whos, const struct ks_event *sample,
				  const struct ks_origin *origin)
{
	int32_t cpu = cpu_of(whos, sample);
	uint64_t key = (uintptr_t)origin->thread + origin->frame.mode +
		       ((uint64_t)(sample->attr->index * 1021 + (uint32_t)cpu) << 44);
	const struct habit *habit = ks_map_get(&whos->habits, key);

	/* A sample can be what shows a process to be a VMM, or a thread a vCPU. */
	whos->era += whos->discoveries != whos->machines->discoveries;
	whos->discoveries = whos->machines->discoveries;
	if (KS_LIKELY(habit && habit->era == whos->era && habit->thread == origin->thread &&
		      habit->mode == origin->frame.mode && habit->attr == sample->attr &&
		      habit->cpu == cpu && habit->machine == origin->machine &&
		      habit->guest_pid == origin->guest_pid &&
		      habit->guest_comm == origin->guest_comm))
		return habit->who;
	return learn_habit(whos, key, sample, origin);
}
