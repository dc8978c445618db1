#include "live/memory_estimate.h"

/* Where the host does not tell which vCPU a thread runs, a load has the exits of several. */
static struct ks_exit_sum fault_exits_of(const struct ks_exit_loads *exits,
					 const struct ks_vcpu_account *account)
{
	const struct ks_exit_load *load = ks_map_get(&exits->by_pid, (uint32_t)account->vm_pid);
	struct ks_exit_sum sum = { 0 };

	for (; load; load = load->next_of_pid) {
		if (load->owner.vcpu != account->vcpu)
			continue;
		for (size_t i = 0; i < load->by_reason.len; i++) {
			if (!load->by_reason.items[i].count ||
			    !ks_exit_reason_is_fault(exits->reasons.items[i].name))
				continue;
			sum.count += load->by_reason.items[i].count;
			sum.time_ns += load->by_reason.items[i].time_ns;
		}
	}
	return sum;
}

static void fill_batch(struct ks_vcpu_memory *vcpu, struct ks_exit_sum faults,
		       const struct ks_vcpu_faults_chunk *host_faults)
{
	const struct ks_vcpu_counts *counts = &vcpu->account->counts;
	uint64_t waited_ns = counts->blocked_memory_ns;
	/* An exit's time includes any sleep, any wait for a CPU and, for a device, the VMM's. */
	uint64_t handling_ns =
		KS_MIN(ks_gain(faults.time_ns, waited_ns), counts->part_ns[KS_PART_KVM]);

	ks_fault_batch_add(&vcpu->batch,
			   (struct ks_fault_tally){ faults.count, .handling_ns = handling_ns }, 0,
			   false);
	vcpu->batch.deferred = (struct ks_fault_tally){ waited_ns > 0, .waiting_ns = waited_ns };
	if (host_faults) {
		vcpu->batch.minor = host_faults->minor;
		vcpu->batch.major = host_faults->major;
	}
}

static struct ks_vcpu_memory *add_vcpu(struct ks_memory_estimate *estimate,
				       const struct ks_vcpu_account *account)
{
	/* The readings of its pid may be another VM's if the thread has ended. */
	uint64_t key = ks_key_of_pair(account->ended, (uint32_t)account->vm_pid);
	struct ks_vm_memory *vm = ks_map_get(&estimate->vms, key);
	struct ks_vcpu_memory *vcpu = KS_NEW(struct ks_vcpu_memory);

	if (!vm) {
		vm = KS_NEW(struct ks_vm_memory);
		vm->pid = account->vm_pid;
		ks_map_put(&estimate->vms, key, vm);
	}
	vcpu->account = account;
	vcpu->vm = vm;
	KS_VEC_PUSH(&vm->vcpus, vcpu);
	ks_map_put(&estimate->memory.vcpus, account->serial, vcpu);
	return vcpu;
}

/* Totals do not tell throttling from the final stop, so any sleep of a vCPU that ran is charged. */
static void add_migration(struct ks_vm_memory *vm, const struct ks_dirty_logging *logging,
			  uint64_t start_ns)
{
	struct ks_migration *migration = KS_VEC_ADD(&vm->migrations);

	ks_migration_init(migration, start_ns, logging->tid);
	migration->began_earlier = !logging->begins;
	migration->logged_bytes = logging->most_bytes;
	migration->log_reads = migration->chosen_log_reads = logging->reads;
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		const struct ks_vcpu_counts *counts = &(*vcpu)->account->counts;

		if (counts->exits)
			(*vcpu)->held_ns = ks_gain(counts->part_ns[KS_PART_BLOCKED],
						   counts->blocked_memory_ns);
	}
}

static void settle_vm(struct ks_vm_memory *vm, const struct ks_vm_paging *found,
		      const struct ks_paging_reading *paging, const struct ks_budget *budget)
{
	vm->vmm = found->vmm;
	vm->first = vm->latest = found->before;
	vm->last = found->sizes;
	vm->host_totals = paging->host_before;
	vm->discarded_bytes = found->advice.discarded_bytes;
	if (found->logging.most_bytes)
		add_migration(vm, &found->logging, budget->start_ns);
	ks_vm_settle_faults(vm, &found->sizes, &paging->host, paging->setup.page_bytes);
	if (found->logging.most_bytes && !found->logged_bytes)
		ks_vm_migration(vm)->end_ns = budget->end_ns;
	if (paging->setup.knows_old_slots)
		ks_vm_move_balloon(vm, KS_BALLOON_BY_HOST, found->advice.inflated_bytes,
				   found->advice.deflated_bytes, budget->end_ns - budget->start_ns);
}

static void add_pressure(struct ks_vm_memory *vm, const struct ks_guest_pressure_chunk *sum)
{
	vm->pressure = *sum;
	if (sum->inflated_bytes != KS_NO_COUNTER && sum->deflated_bytes != KS_NO_COUNTER)
		ks_vm_move_balloon(vm, KS_BALLOON_BY_GUEST, sum->inflated_bytes,
				   sum->deflated_bytes, sum->span_ns);
}

void ks_memory_estimate_init(struct ks_memory_estimate *estimate, const struct ks_budget *budget,
			     const struct ks_exit_loads *exits,
			     const struct ks_paging_reading *paging, const struct ks_map *pressures)
{
	*estimate = (struct ks_memory_estimate){
		.memory = { budget, paging->setup, .sees_faults = true },
	};
	KS_VEC_FOR_EACH(account, &budget->accounts)
		fill_batch(add_vcpu(estimate, *account), fault_exits_of(exits, *account),
			   ks_map_get(&paging->vcpu_faults, (*account)->serial));
	KS_VEC_FOR_EACH(found, &paging->vms) {
		struct ks_vm_memory *vm = ks_map_get(&estimate->vms, (uint32_t)found->pid);
		const struct ks_guest_pressure_chunk *pressure =
			ks_map_get(pressures, (uint32_t)found->pid);

		if (vm)
			settle_vm(vm, found, paging, budget);
		if (vm && pressure)
			add_pressure(vm, pressure);
	}
}

void ks_memory_estimate_fini(struct ks_memory_estimate *estimate)
{
	KS_MAP_FOR_EACH(slot, &estimate->vms)
		ks_vm_memory_free(slot->value);
	ks_map_fini(&estimate->vms);
	ks_map_fini(&estimate->memory.vcpus);
}
