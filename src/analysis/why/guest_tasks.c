#include "analysis/why/guest_tasks.h"

/* A guest chooses its tasks' names, and could make up a new one for each sample. */
#define MAX_NAMES_PER_VCPU 4096

struct ks_guest_tasks {
	struct ks_session *session;
	const struct ks_filter *filter;
	const struct ks_attr *event;
	struct ks_map vcpus; /* by pid and tid */
	struct ks_interner comms;
	struct ks_arena arena;
};

const struct ks_vcpu_samples *ks_guest_tasks_of(const struct ks_guest_tasks *tasks, int32_t vm_pid,
						int32_t tid)
{
	return ks_map_get(&tasks->vcpus, ks_key_of_pair((uint32_t)vm_pid, (uint32_t)tid));
}

struct ks_guest_tasks *ks_guest_tasks_new(void)
{
	return KS_NEW(struct ks_guest_tasks);
}

struct ks_vcpu_samples *ks_guest_tasks_vcpu(struct ks_guest_tasks *tasks, int32_t vm_pid,
					    int32_t tid)
{
	uint64_t key = ks_key_of_pair((uint32_t)vm_pid, (uint32_t)tid);
	struct ks_vcpu_samples *vcpu = ks_map_get(&tasks->vcpus, key);

	if (!vcpu) {
		vcpu = KS_ARENA_NEW(&tasks->arena, struct ks_vcpu_samples);
		ks_map_put(&tasks->vcpus, key, vcpu);
	}
	return vcpu;
}

const struct ks_map *ks_guest_tasks_vcpus(const struct ks_guest_tasks *tasks)
{
	return &tasks->vcpus;
}

void ks_guest_tasks_clear(struct ks_guest_tasks *tasks)
{
	KS_MAP_FOR_EACH(slot, &tasks->vcpus)
		ks_map_fini(&((struct ks_vcpu_samples *)slot->value)->by_comm);
	ks_map_fini(&tasks->vcpus);
	ks_interner_fini(&tasks->comms);
	ks_arena_fini(&tasks->arena);
}

static void count_task(struct ks_guest_tasks *tasks, struct ks_vcpu_samples *vcpu,
		       const struct ks_origin *origin)
{
	vcpu->with_task++;
	vcpu->of_idle_task += !origin->guest_pid;
	if (!origin->guest_pid || vcpu->by_comm.len >= MAX_NAMES_PER_VCPU)
		return;

	const char *comm = ks_intern_string(&tasks->comms, origin->guest_comm);
	struct ks_task_samples *task = ks_map_get(&vcpu->by_comm, (uintptr_t)comm);

	if (!task) {
		task = KS_ARENA_NEW(&tasks->arena, struct ks_task_samples);
		*task = (struct ks_task_samples){ comm, .pid = origin->guest_pid };
		ks_map_put(&vcpu->by_comm, (uintptr_t)comm, task);
	}
	if (task->pid != origin->guest_pid)
		task->pid = -1;
	task->samples++;
}

static void on_event(void *context, const struct ks_event *ev)
{
	struct ks_guest_tasks *tasks = context;
	struct ks_origin origin;

	if (ev->type != PERF_RECORD_SAMPLE || ev->attr != tasks->event ||
	    !ks_filter_takes_time(tasks->filter, ev->time_ns))
		return;
	ks_origin_of_sample(tasks->session->machines, ev, &origin);
	if (!ks_mode_is_guest(origin.frame.mode))
		return;

	struct ks_vcpu_samples *vcpu = ks_guest_tasks_vcpu(tasks, ev->pid, ev->tid);

	vcpu->all++;
	vcpu->in_user_space += origin.frame.mode == KS_MODE_GUEST_USER;
	if (origin.guest_comm)
		count_task(tasks, vcpu, &origin);
}

static bool measures_cpu_time(const struct perf_event_attr *attr)
{
	if (attr->exclude_guest && attr->type != PERF_TYPE_SOFTWARE)
		return false;
	if (attr->type == PERF_TYPE_HARDWARE)
		return (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
	return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
						    attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static int analysis_open(struct ks_session *session, const struct ks_filter *filter,
			 struct ks_observer *out, struct ks_error *err)
{
	KS_VEC_FOR_EACH(attr, &session->header->attrs.list) {
		if ((*attr)->from_guest || !measures_cpu_time(&(*attr)->perf))
			continue;

		struct ks_guest_tasks *tasks = ks_guest_tasks_new();

		*tasks = (struct ks_guest_tasks){ session, filter, .event = *attr };
		*out = (struct ks_observer){ on_event, .context = tasks };
		return 0;
	}
	return ks_fail(
		err, -ENODATA,
		"it holds no samples of what guests run; record with `kvmscope why -o FILE`");
}

static void analysis_free(void *tasks)
{
	ks_guest_tasks_clear(tasks);
	free(tasks);
}

const struct ks_analysis ks_guest_tasks_analysis = { "guests' tasks", analysis_open,
						     .free = analysis_free };
