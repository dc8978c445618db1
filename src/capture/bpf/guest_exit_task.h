/*
 * guest_exit_task.h - the part of guest.bpf.c that notes a guest's current task at its exits.
 *
 * It runs at every exit, so the usual path is one look-up and three small reads at addresses that
 * were worked out before. Only a change of task is output. A sample's NMI can interrupt this
 * program, which therefore keeps away from struct work.
 */
#pragma once
#include "capture/bpf/exit_threads.h"

struct {
	__uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
} exit_rings SEC(".maps");

const volatile __u32 outputs_exit_tasks;

/* The loader counts this up to make every thread start afresh. */
__u32 exit_epoch;

__noinline __u64 exit_hva_of(__u64 kvm, __u64 gpa, __u64 size)
{
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);

	return vm ? find_hva(&vm->guest, gpa, size) : 0;
}

/* Translates an address of the guest's kernel. */
__noinline __u64 exit_gpa_of(__u64 kvm, __u64 gva)
{
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);

	if (!vm || (__s64)gva >= 0)
		return NO_ADDRESS;

	struct table_walk walk = begin_walk(&vm->guest, vm->guest.root_gpa, gva);

	for (int level = 0; level < MAX_LEVELS; level++) {
		__u64 entry = level ? 0 : copied_root_entry(vm, walk_index(&walk));

		if (!entry)
			bpf_probe_read_user(
				&entry, sizeof(entry),
				(void *)exit_hva_of(kvm, walk.table + 8 * walk_index(&walk), 8));
		if (!walk_down(&walk, &vm->guest, entry))
			break;
	}
	return walk.gpa;
}

__noinline int start_exit_thread(void)
{
	struct exit_thread fresh = { .task.pid = -1, .epoch = exit_epoch };
	const struct exit_thread *before = this_exit_thread();
	struct kvm_vcpu *vcpu = loaded_vcpu();
	__u64 id = bpf_get_current_pid_tgid();
	struct ks_bpf_vcpu_key key = { (__u64)BPF_CORE_READ(vcpu, kvm),
				       BPF_CORE_READ(vcpu, vcpu_id) };
	const struct ks_bpf_guest_cpu *variables = bpf_map_lookup_elem(&vcpus, &key);

	fresh.kvm = key.kvm;
	fresh.is_output = !before || (before->is_output && before->task.pid < 0);
	if (variables) {
		fresh.variable_hva =
			exit_hva_of(key.kvm, exit_gpa_of(key.kvm, variables->task_gva), 8);
		/* A page table may be paged out, so this is tried again. */
		fresh.epoch -= !fresh.variable_hva;
	}
	bpf_map_update_elem(&exit_threads, &id, &fresh, BPF_ANY);
	return 0;
}

/* A task_struct is contiguous in the guest's RAM, so one walk finds all its members. */
__noinline int read_exit_task(__u64 task_gva)
{
	struct exit_thread *thread = this_exit_thread();
	__u64 kvm = thread ? thread->kvm : 0;
	const struct ks_bpf_vm *vm = bpf_map_lookup_elem(&guests, &kvm);

	if (!thread || !vm)
		return 0;

	struct ks_bpf_exit_task *task = &thread->task;
	__u64 gpa = exit_gpa_of(kvm, task_gva);
	int was_known = task->pid >= 0, has_missed = gpa == NO_ADDRESS;

	thread->tid_hva = exit_hva_of(kvm, gpa + vm->guest.task_tid, sizeof(task->tid));
	thread->comm_hva = exit_hva_of(kvm, gpa + vm->guest.task_comm, sizeof(task->comm));
	has_missed =
		has_missed ||
		bpf_probe_read_user(&task->tid, sizeof(task->tid), (void *)thread->tid_hva) ||
		bpf_probe_read_user(task->comm, sizeof(task->comm), (void *)thread->comm_hva) ||
		bpf_probe_read_user(
			&task->pid, sizeof(task->pid),
			(void *)exit_hva_of(kvm, gpa + vm->guest.task_pid, sizeof(task->pid)));
	thread->task_gva = has_missed ? 0 : task_gva;
	if (has_missed)
		task->pid = -1;
	if (was_known || task->pid >= 0)
		thread->is_output = 0;
	return 0;
}

/*
 * The struct of a task that has ended soon goes to another, and an exec changes the name. A page
 * that cannot be read has not been touched since the host unmapped it, and so is as it was.
 */
static __always_inline int is_same_task(const struct exit_thread *thread, __u64 task_gva)
{
	__u64 comm[2];
	__s32 tid;

	if (task_gva != thread->task_gva)
		return 0;
	if (!bpf_probe_read_user(&tid, sizeof(tid), (void *)thread->tid_hva) &&
	    tid != thread->task.tid)
		return 0;
	return bpf_probe_read_user(comm, sizeof(comm), (void *)thread->comm_hva) ||
	       (comm[0] == thread->task.comm[0] && comm[1] == thread->task.comm[1]);
}

/* The loader attaches this to kvm_exit. */
SEC("raw_tp")
int note_exit_task(void *context)
{
	struct exit_thread *thread = this_exit_thread();
	__u64 task_gva;

	if (!thread || thread->epoch != exit_epoch) {
		start_exit_thread();
		thread = this_exit_thread();
		if (!thread)
			return 0;
	}
	if (thread->variable_hva &&
	    !bpf_probe_read_user(&task_gva, sizeof(task_gva), (void *)thread->variable_hva) &&
	    !is_same_task(thread, task_gva))
		read_exit_task(task_gva);
	if (outputs_exit_tasks && !thread->is_output)
		thread->is_output = !bpf_perf_event_output(context, &exit_rings, BPF_F_CURRENT_CPU,
							   &thread->task, sizeof(thread->task));
	return 0;
}
