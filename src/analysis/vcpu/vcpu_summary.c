#include "analysis/vcpu/vcpu_summary.h"

static int compare_vcpus(const void *left, const void *right)
{
	const struct ks_vcpu_account *a = *(const struct ks_vcpu_account *const *)left,
				     *b = *(const struct ks_vcpu_account *const *)right;

	return strcmp(a->vm, b->vm)		     ?:
		       KS_COMPARE(a->vm_pid, b->vm_pid) ?:
		       KS_COMPARE(a->vm_start_ns, b->vm_start_ns) ?:
		       KS_COMPARE(a->vcpu, b->vcpu)     ?:
		       KS_COMPARE(a->tid, b->tid)	?:
							  KS_COMPARE(a->serial, b->serial);
}

static void sum_vms(struct ks_vcpu_summary *summary)
{
	struct ks_vm_summary *vm = NULL;

	KS_VEC_FOR_EACH(item, &summary->vcpus) {
		const struct ks_vcpu_account *account = *item;

		if (!vm || account->vm_pid != item[-1]->vm_pid ||
		    account->vm_start_ns != item[-1]->vm_start_ns ||
		    strcmp(account->vm, item[-1]->vm) != 0) {
			vm = KS_VEC_ADD(&summary->vms);
			vm->vcpus = item;
		}
		vm->vcpu_count++;
		vm->knows_throttling |= account->knows_throttling;
		ks_vcpu_counts_add(&vm->counts, &account->counts);
	}
}

static uint64_t thread_key(int32_t pid, uint64_t process_start_ns, int32_t tid)
{
	return ks_process_key(pid, process_start_ns) + (uint32_t)tid;
}

static int compare_threads(const void *left, const void *right)
{
	const struct ks_vcpu_account *a = *(const struct ks_vcpu_account *const *)left,
				     *b = *(const struct ks_vcpu_account *const *)right;

	return KS_COMPARE(a->tid, b->tid) ?: KS_COMPARE(a->serial, b->serial);
}

/* A thread is shown only with its VM, so a VM that is left out shows none. */
static void list_threads(struct ks_vcpu_summary *summary)
{
	KS_SCOPED(ks_map) vms = { 0 };

	KS_VEC_FOR_EACH(vm, &summary->vms)
		ks_map_put(&vms, ks_process_key(vm->vcpus[0]->vm_pid, vm->vcpus[0]->vm_start_ns),
			   vm);
	KS_VEC_FOR_EACH(item, &summary->budget->threads) {
		const struct ks_vcpu_account *thread = *item;
		struct ks_vm_summary *vm =
			ks_map_get(&vms, ks_process_key(thread->vm_pid, thread->vm_start_ns));

		if (vm && ks_wall_ns(thread->counts.part_ns) &&
		    !ks_map_get(&summary->by_task,
				thread_key(thread->vm_pid, thread->vm_start_ns, thread->tid)))
			KS_VEC_PUSH(&vm->threads, thread);
	}
	KS_VEC_FOR_EACH(vm, &summary->vms)
		KS_VEC_SORT(&vm->threads, compare_threads);
}

void ks_vcpu_summary_init(struct ks_vcpu_summary *summary, const struct ks_budget *budget,
			  const struct ks_scope *scope)
{
	*summary = (struct ks_vcpu_summary){ .budget = budget };
	KS_VEC_FOR_EACH(item, &budget->accounts) {
		struct ks_vcpu_account *account = *item;

		ks_map_put(&summary->by_task,
			   thread_key(account->vm_pid, account->vm_start_ns, account->tid),
			   account);
		ks_map_put(&summary->by_vmm, ks_process_key(account->vm_pid, account->vm_start_ns),
			   account);
		if (!ks_wall_ns(account->counts.part_ns))
			continue;
		/* Only VMs with time get labels, so that a past namesake changes none. */
		ks_vm_of_vcpu(summary, account);
		if (!account->left_out && ks_scope_takes(scope, account->vm_pid, account->vcpu))
			KS_VEC_PUSH(&summary->vcpus, account);
	}
	KS_VEC_SORT(&summary->vcpus, compare_vcpus);
	sum_vms(summary);
	list_threads(summary);
}

void ks_vcpu_summary_fini(struct ks_vcpu_summary *summary)
{
	free(summary->vcpus.items);
	KS_VEC_FOR_EACH(vm, &summary->vms)
		free(vm->threads.items);
	free(summary->vms.items);
	ks_map_fini(&summary->by_task);
	ks_map_fini(&summary->by_vmm);
	ks_vm_labels_fini(&summary->labels);
	ks_arena_fini(&summary->arena);
}

const struct ks_vcpu_account *ks_vcpu_of_task(const struct ks_vcpu_summary *summary,
					      const struct ks_host_task *task)
{
	return ks_map_get(&summary->by_task,
			  thread_key(task->pid, task->process_start_ns, task->tid));
}

struct ks_vm_names ks_vm_of_vcpu(struct ks_vcpu_summary *summary,
				 const struct ks_vcpu_account *account)
{
	if (account->is_thread)
		account = ks_map_get(&summary->by_vmm,
				     ks_process_key(account->vm_pid, account->vm_start_ns));
	return ks_vm_labels_get(&summary->labels, (struct ks_vm_id){ account->vm, account->vm_pid,
								     account->vm_start_ns });
}

struct ks_vm_names ks_vm_of_task(struct ks_vcpu_summary *summary, const struct ks_host_task *task)
{
	const struct ks_vcpu_account *account =
		ks_map_get(&summary->by_vmm, ks_process_key(task->pid, task->process_start_ns));

	return account ? ks_vm_of_vcpu(summary, account) : (struct ks_vm_names){ 0 };
}

const char *ks_thread_name(struct ks_vcpu_summary *summary, const struct ks_vcpu_account *thread)
{
	return *thread->comm ? thread->comm : ks_arena_format(&summary->arena, ":%d", thread->tid);
}

const char *ks_vcpu_label(struct ks_vcpu_summary *summary, const struct ks_vcpu_account *account)
{
	const char *vm = ks_vm_of_vcpu(summary, account).label;

	if (account->is_thread)
		return ks_arena_format(&summary->arena, "%s of %s",
				       ks_thread_name(summary, account), vm);
	if (account->vcpu < 0)
		return ks_arena_format(&summary->arena, "%s thread %d", vm, account->tid);
	return ks_arena_format(&summary->arena, "%s vCPU %d", vm, account->vcpu);
}

const char *ks_culprit_label(struct ks_vcpu_summary *summary, const struct ks_host_task *task)
{
	const struct ks_vcpu_account *account = ks_vcpu_of_task(summary, task);

	if (account)
		return ks_vcpu_label(summary, account);
	if (!task->tid)
		return "idle CPU";

	const char *name =
		*task->comm ? task->comm : ks_arena_format(&summary->arena, ":%d", task->tid);
	const char *vm = ks_vm_of_task(summary, task).label;

	return vm ? ks_arena_format(&summary->arena, "%s of %s", name, vm) : name;
}
