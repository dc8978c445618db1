#include "live/exit_owners.h"

#include <stdio.h>

#include "base/clock.h"

/* ---- From threads to VMs ---- */

static const struct ks_vm *find_vm(const struct ks_exit_owners *owners,
				   const struct ks_exit_thread *thread)
{
	uint64_t seen_ns = thread->first_ns + owners->boot_offset_ns;
	const struct ks_vm *vm = ks_vms_find(owners->vms, thread->pid);

	if (vm && vm->start_time_ns <= seen_ns)
		return vm;
	/* A later VM has taken over the pid, so search those that have ended. */
	for (size_t i = vm ? owners->vms->list.len : 0; i--;) {
		vm = owners->vms->list.items[i];
		if (vm->pid == thread->pid && vm->start_time_ns <= seen_ns)
			return vm;
	}
	return NULL;
}

/* KVM's uevent for a new VM may be late, or may not reach us at all. */
static void look_up_if_new(struct ks_exit_owners *owners, const struct ks_exit_thread *thread,
			   struct ks_map *looked_at)
{
	const struct ks_vm *vm = ks_vms_find(owners->vms, thread->pid);
	bool is_new = thread->first_ns >= owners->last_batch_ns;

	if (thread->pid <= 0 || ks_map_get(looked_at, (uint32_t)thread->pid))
		return;
	if (!vm || (is_new && (vm->ended || !ks_vm_vcpu_of_thread(vm, thread->tid))))
		ks_map_put(looked_at, (uint32_t)thread->pid,
			   ks_vms_look_up(owners->vms, thread->pid));
}

struct owner {
	struct ks_exit_owner id;
	const struct ks_vm *vm; /* NULL if the VM ended before it was found */
	char name[24];
};

/* Returns whether the filter takes @thread. */
static bool find_owner(const struct ks_exit_owners *owners, const struct ks_exit_thread *thread,
		       struct owner *out)
{
	const struct ks_filter *filter = &owners->filter;
	const struct ks_vm unseen = { .pid = thread->pid, .name = out->name };
	const struct ks_vm *vm = (out->vm = find_vm(owners, thread)) ?: &unseen;
	const struct ks_vm_vcpu *listed =
		thread->vcpu < 0 ? ks_vm_vcpu_of_thread(vm, thread->tid) : NULL;

	if (!out->vm)
		snprintf(out->name, sizeof(out->name), "vm:%d", thread->pid);
	out->id = (struct ks_exit_owner){ vm->name, vm->pid, listed ? listed->id : thread->vcpu,
					  vm->start_time_ns };
	if (!ks_vm_is_chosen(vm, &filter->pids, &filter->vms))
		return false;
	/* As in perf, --vcpu -1 means all. */
	if (!filter->vcpus.len || ks_ints_contain(&filter->vcpus, -1))
		return true;
	if (out->id.vcpu < 0)
		ks_warn(owners->notes, "--vcpu leaves out the threads whose vCPU is unknown; start "
				       "QEMU with -name NAME,debug-threads=on");
	return ks_ints_contain(&filter->vcpus, out->id.vcpu);
}

/* ---- From a batch to a reading ---- */

/* An exit does not tell the guest's privilege. In a 64-bit Linux guest, the address does. */
static struct ks_exit_site site_of(struct ks_exit_owners *owners, const struct ks_vm *vm,
				   const struct ks_exit_row *row)
{
	struct ks_exit_site site = { .access = row->access };

	if (row->has_task && ks_guest_names_has_tasks(owners->guest_names, vm))
		ks_exit_site_set_task(&site, &owners->view, row->guest_pid, row->comm);
	if (!owners->view.by_symbol || !row->ip)
		return site;
	site.symbol = ks_guest_names_find(owners->guest_names, vm, row->ip);

	bool is_user = !site.symbol && (int64_t)row->ip > 0 &&
		       (row->ip > UINT32_MAX || ks_guest_names_is_64_bit(owners->guest_names, vm));

	site.mode = ks_mode_name(is_user ? KS_MODE_GUEST_USER : KS_MODE_GUEST_KERNEL);
	site.ip = site.symbol || is_user ? 0 : row->ip;
	return site;
}

static void add_row(struct ks_exit_owners *owners, const struct ks_exit_row *row,
		    struct ks_exit_reading *out)
{
	struct owner owner;

	if (!find_owner(owners, &row->thread, &owner))
		return;

	struct ks_exit_site site = site_of(owners, owner.vm, row);

	ks_exit_table_add(&out->table, owner.id, &site, row->key,
			  &(struct ks_exit_tally){ row->durations, .vmm_count = row->vmm_count,
						   .vmm_ns = row->vmm_ns });
}

/* Adds to @list, which is one of @out's. Returns how many exits passed the filter. */
static size_t add_lone(struct ks_exit_owners *owners, struct ks_exit_reading *out,
		       struct ks_single_exits *list, const struct ks_thread_exits *exits)
{
	size_t before = list->len;
	struct owner owner;

	KS_VEC_FOR_EACH(exit, exits)
		if (!ks_kvm_is_halt(owners->request->kind, exit->key) &&
		    find_owner(owners, &exit->thread, &owner))
			ks_exit_reading_list(out, list,
					     (struct ks_single_exit){
						     owner.id, exit->thread.tid, exit->key,
						     exit->start_ns, exit->time_ns, exit->to_vmm });
	return list->len - before;
}

static void find_kernels(struct ks_exit_owners *owners, const struct ks_exit_batch *batch)
{
	const struct ks_exit_request *request = owners->request;
	bool is_by_reason = !strcmp(request->kind->name, "vmexit");
	struct owner owner;

	KS_VEC_FOR_EACH(row, &batch->rows)
		if (find_owner(owners, &row->thread, &owner) && owner.vm)
			ks_guest_names_want(owners->guest_names, owner.vm, row->ip,
					    is_by_reason ? ks_exit_ip_kind(request->arch, row->key)
							 : KS_IP_ANY);
	ks_guest_names_update(owners->guest_names, owners->vms);
}

static void find_devices(struct ks_exit_owners *owners, const struct ks_exit_batch *batch)
{
	enum ks_space space = owners->request->kind->space;
	struct owner owner;

	KS_VEC_FOR_EACH(row, &batch->rows)
		if (find_owner(owners, &row->thread, &owner) && owner.vm)
			ks_device_names_want(owners->device_names, owner.vm,
					     space ? (struct ks_access){ space, row->key }
						   : row->access);
	ks_device_names_update(owners->device_names, owners->vms);
}

void ks_exit_owners_add(struct ks_exit_owners *owners, const struct ks_exit_batch *batch,
			struct ks_exit_reading *out)
{
	KS_SCOPED(ks_map) looked_at = { 0 };

	owners->boot_offset_ns = ks_clock_ns(CLOCK_MONOTONIC);
	owners->boot_offset_ns = ks_clock_ns(CLOCK_BOOTTIME) - owners->boot_offset_ns;
	KS_VEC_FOR_EACH(row, &batch->rows)
		look_up_if_new(owners, &row->thread, &looked_at);
	KS_VEC_FOR_EACH(exit, &batch->open)
		look_up_if_new(owners, &exit->thread, &looked_at);
	if (owners->guest_names)
		find_kernels(owners, batch);
	if (owners->device_names)
		find_devices(owners, batch);

	KS_VEC_FOR_EACH(row, &batch->rows)
		add_row(owners, row, out);
	out->open.len = 0;
	add_lone(owners, out, &out->open, &batch->open);
	out->slow_count += add_lone(owners, out, &out->slow, &batch->slow) + batch->unlisted_slow;
	ks_exit_reading_settle(out);
	out->lost_events += batch->lost_events;
	out->map_full_events += batch->map_full_events;
	out->delivered_events += batch->delivered_events;
}
