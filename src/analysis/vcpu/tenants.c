#include "analysis/vcpu/tenants.h"

#include <ctype.h>
#include <xxhash.h>

#include "base/text.h"
#include "machine/model/vcpu_names.h"

#define KTHREADD_PID 2
/* Reused pids can make a process its own ancestor. */
#define MAX_GENERATIONS 64
/* The kernel cuts a task's name short, so a VM's name counts at its end from this length on. */
#define MIN_CUT_NAME 3
#define COMM_LEN (KS_COMM_BYTES - 1)

/* ---- The VMs ---- */

static uint64_t name_key(const char *text, size_t len, bool is_cut)
{
	return XXH3_64bits_withSeed(text, len, is_cut);
}

static void add_other_name(struct ks_tenants *tenants, const char *name)
{
	size_t len = name ? strlen(name) : 0;

	if (len)
		ks_map_put(&tenants->other_names, name_key(name, len, false), tenants);
	for (size_t cut = MIN_CUT_NAME; cut <= KS_MIN(len, COMM_LEN); cut++)
		ks_map_put(&tenants->other_names, name_key(name, cut, true), tenants);
}

void ks_tenants_init(struct ks_tenants *tenants, const struct ks_session *session,
		     struct ks_vcpu_tracker *tracker)
{
	const struct ks_budget *budget = ks_vcpu_tracker_budget(tracker);
	bool lists_vms = false;

	*tenants = (struct ks_tenants){ session->machines,
					.history = ks_vcpu_tracker_history(tracker) };
	KS_VEC_FOR_EACH(item, &budget->accounts) {
		struct ks_vcpu_account *account = *item;

		if (account->left_out)
			continue;
		ks_map_put(&tenants->chosen_vms,
			   ks_process_key(account->vm_pid, account->vm_start_ns), account);
		ks_map_put(&tenants->chosen_pids, (uint32_t)account->vm_pid, account);
	}
	KS_VEC_FOR_EACH(item, &session->machines->all) {
		const struct ks_machine *vm = *item;

		/* Only our recorder gives a start time. perf does not look for VMs. */
		lists_vms |= vm->start_time_ns != 0;
		if (vm->pid <= 0 || ks_map_get(&tenants->chosen_pids, (uint32_t)vm->pid))
			continue;
		add_other_name(tenants, vm->name);
		add_other_name(tenants, vm->leader ? vm->leader->comm : NULL);
	}
	/* A lost record may be the exec or the exit of a VMM. */
	tenants->knows_all_vmms = lists_vms && ks_vcpu_tracker_has_finished(tracker) &&
				  !ks_recording_stats(session->recording)->lost_events;
}

void ks_tenants_fini(struct ks_tenants *tenants)
{
	ks_map_fini(&tenants->chosen_vms);
	ks_map_fini(&tenants->chosen_pids);
	ks_map_fini(&tenants->other_names);
}

/* Whether the process @pid is the VMM of a VM that was not chosen, or descends from one. */
static bool stems_from_other_vmm(const struct ks_tenants *tenants, int32_t pid)
{
	for (int generation = 0; pid > 0 && generation < MAX_GENERATIONS; generation++) {
		const struct ks_task_life *leader = ks_task_life(tenants->history, pid);

		/* A chosen VMM's children are its own. A process that reuses its pid is not. */
		if (generation && ks_map_get(&tenants->chosen_pids, (uint32_t)pid))
			return false;
		if (ks_map_get(&tenants->machines->by_pid, (uint32_t)pid) ||
		    (leader && leader->has_vmm_thread))
			return true;
		pid = leader ? leader->parent_pid : 0;
	}
	return false;
}

/* ---- The host's own tasks ---- */

/* Whether some words of @comm are the name of another VM, as in "backup-db" or "drbd_w_db". */
static bool holds_other_name(const struct ks_tenants *tenants, const char *comm)
{
	const struct ks_map *names = &tenants->other_names;
	size_t len = strlen(comm);

	for (size_t from = 0; from < len; from++) {
		if (from && isalnum((unsigned char)comm[from - 1]))
			continue;
		if (len == COMM_LEN && ks_map_get(names, name_key(comm + from, len - from, true)))
			return true;
		for (size_t to = from + 1; to <= len; to++)
			if (!isalnum((unsigned char)comm[to]) &&
			    ks_map_get(names, name_key(comm + from, to - from, false)))
				return true;
	}
	return false;
}

/* These are VMMs that may have no VM yet, and helpers that run beside a VMM, not under it. */
static bool is_program_for_vms(const char *comm)
{
	static const char *const prefixes[] = {
		"qemu",	     "firecracker", "jailer", "cloud-hyperv", "crosvm",	     "lkvm",
		"virtiofsd", "swtpm",	    "passt",  "vhost",	      "slirp4netns", "nbdkit",
	};

	for (size_t i = 0; i < KS_ARRAY_LEN(prefixes); i++)
		if (ks_starts_with(comm, prefixes[i]))
			return true;
	return false;
}

/* In a pid namespace, any process may have the pid of kthreadd. */
static bool is_kernel_thread(const struct ks_tenants *tenants, const struct ks_task_life *leader)
{
	const struct ks_task_life *kthreadd = ks_task_life(tenants->history, KTHREADD_PID);

	return kthreadd && !strcmp(kthreadd->comm, "kthreadd") &&
	       (leader == kthreadd || leader->parent_pid == KTHREADD_PID);
}

/* The recorder is sure to have looked at a process only if that was there from start to end. */
static bool is_hosts_own(const struct ks_tenants *tenants, const struct ks_host_task *task)
{
	const struct ks_task_life *thread = ks_task_life(tenants->history, task->tid);
	const struct ks_task_life *leader =
		thread ? ks_task_life(tenants->history, thread->pid) : NULL;

	if (!leader || thread->was_replaced || leader->was_replaced ||
	    holds_other_name(tenants, task->comm) || holds_other_name(tenants, leader->comm))
		return false;
	return is_kernel_thread(tenants, leader) ||
	       (tenants->knows_all_vmms && thread->is_steady && leader->is_steady &&
		!is_program_for_vms(leader->comm));
}

/* ---- Stand-ins ---- */

static int32_t process_of(const struct ks_tenants *tenants, int32_t tid, int32_t otherwise)
{
	const struct ks_thread *thread =
		ks_map_get(&tenants->machines->host->threads, (uint32_t)tid);

	return thread ? thread->process->pid : otherwise;
}

const struct ks_host_task *ks_tenants_stand_in(const struct ks_tenants *tenants,
					       const struct ks_host_task *task)
{
	static const struct ks_host_task another_vm = KS_ANOTHER_VM;
	static const struct ks_host_task another_process = KS_ANOTHER_PROCESS;
	int32_t pid = task->pid > 0 ? task->pid : process_of(tenants, task->tid, -1);
	int32_t served_tid = ks_vmm_pid_of_helper_name(task->comm);

	if (!task->tid ||
	    ks_map_get(&tenants->chosen_vms, ks_process_key(pid, task->process_start_ns)))
		return NULL;
	if (served_tid > 0) {
		int32_t served_pid = process_of(tenants, served_tid, served_tid);

		return ks_map_get(&tenants->chosen_pids, (uint32_t)served_pid) ? NULL : &another_vm;
	}
	if (ks_is_vmm_thread_name(task->comm) || stems_from_other_vmm(tenants, pid))
		return &another_vm;
	return is_hosts_own(tenants, task) ? NULL : &another_process;
}

static void hide_culprits(const struct ks_tenants *tenants, struct ks_vcpu_account *victim)
{
	__auto_type all = victim->culprits;

	victim->culprits = (typeof(all)){ 0 };
	KS_VEC_FOR_EACH(culprit, &all)
		ks_account_blame(victim,
				 ks_tenants_stand_in(tenants, &culprit->task) ?: &culprit->task,
				 culprit->cpu, culprit->time_ns);
	free(all.items);
}

/* A VM can raise interrupts in another through a shared device, such as ivshmem. */
static void hide_wakers(const struct ks_tenants *tenants, struct ks_vcpu_account *vcpu)
{
	__auto_type all = vcpu->wakers;

	vcpu->wakers = (typeof(all)){ 0 };
	KS_VEC_FOR_EACH(waker, &all)
		ks_account_add_wakes(vcpu,
				     ks_tenants_stand_in(tenants, &waker->task) ?: &waker->task,
				     waker->wakes);
	free(all.items);
}

void ks_hide_other_tenants(const struct ks_session *session, struct ks_vcpu_tracker *tracker)
{
	KS_SCOPED(ks_tenants) tenants;

	ks_tenants_init(&tenants, session, tracker);
	KS_MAP_FOR_EACH(slot, &ks_vcpu_tracker_budget(tracker)->by_serial) {
		hide_culprits(&tenants, slot->value);
		hide_wakers(&tenants, slot->value);
	}
}
