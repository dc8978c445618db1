#include "analysis/vcpu/task_history.h"

#include "base/text.h"
#include "machine/model/vcpu_names.h"

void ks_task_history_fini(struct ks_task_history *history)
{
	KS_MAP_FOR_EACH(slot, &history->lives)
		free(slot->value);
	ks_map_fini(&history->lives);
}

/* KVM's recovery thread has a pid in its name too, but a comm is too short to hold it. */
bool ks_is_vmm_thread_name(const char *comm)
{
	return ks_vcpu_index_of_thread_name(comm) >= 0 || ks_vmm_pid_of_helper_name(comm) > 0 ||
	       ks_starts_with(comm, "kvm-nx-lpage");
}

static void rename_task(struct ks_task_history *history, struct ks_task_life *life,
			const char *comm)
{
	struct ks_task_life *leader = ks_map_get(&history->lives, (uint32_t)life->pid);

	memset(life->comm, 0, sizeof(life->comm));
	memcpy(life->comm, comm, strnlen(comm, sizeof(life->comm) - 1));
	if (leader && ks_is_vmm_thread_name(comm))
		leader->has_vmm_thread = true;
}

void ks_task_history_add(struct ks_task_history *history, const struct ks_header *header,
			 const struct ks_event *ev)
{
	if ((ev->type != PERF_RECORD_FORK && ev->type != PERF_RECORD_COMM &&
	     ev->type != PERF_RECORD_EXIT) ||
	    ks_event_guest_id(header, ev))
		return;

	struct ks_task_life *life = ks_map_get(&history->lives, (uint32_t)ev->task.tid);
	bool is_new = !life;

	if (is_new) {
		life = KS_NEW(struct ks_task_life);
		ks_map_put(&history->lives, (uint32_t)ev->task.tid, life);
	}
	life->pid = ev->task.pid;
	if (ev->type == PERF_RECORD_COMM) {
		rename_task(history, life, ev->task.comm);
		life->was_replaced |= ev->misc & PERF_RECORD_MISC_COMM_EXEC && ev->time_ns;
	} else if (ev->type == PERF_RECORD_EXIT) {
		life->is_steady = false;
	} else if (ev->time_ns && !(ev->misc & PERF_RECORD_MISC_FORK_EXEC)) {
		life->parent_pid = ev->task.parent_pid;
		life->was_replaced = !is_new;
	} else if (is_new) {
		/* Each segment of a dump describes the tasks again, but only the first counts. */
		life->parent_pid = ev->task.parent_pid;
		life->is_steady = true;
	}
}
