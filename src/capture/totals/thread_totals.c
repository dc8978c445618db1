#include "capture/totals/thread_totals.h"

#include <bpf/bpf.h>

#include "capture/host/process.h"

/* This keeps the serials apart from those of vCPUs. */
#define FIRST_SERIAL (UINT64_C(1) << 63)

struct known_thread {
	struct ks_thread_baseline baseline;
	uint64_t serial, vm_start_ns;

	/* These hold until its first event. */
	enum ks_part first_part;
	uint32_t first_cpu;
};

void ks_thread_totals_fini(struct ks_thread_totals *totals)
{
	KS_MAP_FOR_EACH(slot, &totals->by_tid)
		free(slot->value);
	ks_map_fini(&totals->by_tid);
	ks_vm_threads_fini(&totals->listed);
}

static struct known_thread *know(struct ks_thread_totals *totals, const struct ks_vms *vms,
				 const struct ks_bpf_thread *thread)
{
	struct known_thread *known = ks_map_get(&totals->by_tid, (uint32_t)thread->tid);
	const struct ks_vm *vm = ks_vms_find(vms, thread->pid);

	if (known)
		return known;
	known = KS_NEW(struct known_thread);
	known->serial = FIRST_SERIAL + totals->serials++;
	known->vm_start_ns = vm ? vm->start_time_ns : 0;
	known->first_part = KS_PART_UNKNOWN;
	ks_map_put(&totals->by_tid, (uint32_t)thread->tid, known);
	return known;
}

void ks_thread_totals_remove(struct ks_thread_totals *totals, int32_t tid)
{
	bpf_map_delete_elem(totals->threads_fd, &tid);
	free(ks_map_remove(&totals->by_tid, (uint32_t)tid));
}

static void enter(struct ks_thread_totals *totals, const struct ks_vms *vms,
		  const struct ks_vm_thread *listed, uint64_t start_ns)
{
	struct ks_bpf_thread thread = { .first_ns = start_ns,
					.since_ns = start_ns,
					.pid = listed->vm_pid,
					.tid = listed->tid,
					.part = KS_PART_UNKNOWN };
	struct ks_process_stat stat;

	if (!ks_thread_stat(thread.tid, &stat))
		return;
	memcpy(thread.comm, stat.comm, strnlen(stat.comm, sizeof(thread.comm) - 1));
	*ks_bpf_tid_mark(totals->marks, thread.tid) = true;
	if (bpf_map_update_elem(totals->threads_fd, &thread.tid, &thread, BPF_NOEXIST))
		return;
	/* Only what is read after the entry was made is sure to hold until the next event. */
	if (!ks_thread_stat(thread.tid, &stat) || stat.state == 'Z') {
		ks_thread_totals_remove(totals, thread.tid);
		return;
	}

	struct known_thread *known = know(totals, vms, &thread);

	known->first_part = ks_thread_part_of_state((uint8_t)stat.state);
	known->first_cpu = stat.cpu;
}

void ks_thread_totals_update(struct ks_thread_totals *totals, const struct ks_vms *vms,
			     uint64_t start_ns)
{
	if (!ks_vm_threads_update(&totals->listed, vms))
		return;
	KS_VEC_FOR_EACH(listed, &totals->listed.list)
		if (!ks_map_get(&totals->by_tid, (uint32_t)listed->tid))
			enter(totals, vms, listed, start_ns);
}

/* A runnable thread that has had no event runs, unless another task does. */
static enum ks_part part_of_runnable(const struct ks_thread_totals *totals, int32_t tid,
				     uint32_t number)
{
	struct ks_bpf_cpu cpu;

	if (bpf_map_lookup_elem(totals->cpus_fd, &number, &cpu) || !cpu.count)
		return KS_PART_UNKNOWN;
	return cpu.slices[(cpu.count - 1) % KS_BPF_SLICES].task.tid == tid ? KS_THREAD_RUNNING
									   : KS_PART_STEAL;
}

struct ks_vcpu_account *ks_thread_totals_take(struct ks_thread_totals *totals,
					      const struct ks_vms *vms,
					      struct ks_bpf_thread *thread,
					      struct ks_budget *budget)
{
	struct known_thread *known = know(totals, vms, thread);
	struct ks_vcpu_account *account = ks_budget_thread_account(budget, known->serial);

	if (!thread->has_event) {
		thread->wait.cpu = known->first_cpu;
		thread->part = known->first_part == KS_PART_STEAL
				       ? part_of_runnable(totals, thread->tid, known->first_cpu)
				       : known->first_part;
	}
	account->vm_pid = thread->pid;
	account->vm_start_ns = known->vm_start_ns;
	account->tid = thread->tid;
	account->ended = thread->ended;
	account->knows_throttling = true;
	memcpy(account->comm, thread->comm, KS_COMM_BYTES - 1);
	ks_thread_delta(&known->baseline, thread, budget->end_ns, account);
	return account;
}

struct ks_vcpu_account *ks_thread_totals_find(const struct ks_thread_totals *totals,
					      const struct ks_budget *budget, int32_t tid)
{
	const struct known_thread *known = ks_map_get(&totals->by_tid, (uint32_t)tid);

	return known ? ks_map_get(&budget->by_serial, known->serial) : NULL;
}
