#include "analysis/memory/vm_memory.h"

void ks_vm_memory_free(struct ks_vm_memory *vm)
{
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		free(*vcpu);
	KS_VEC_FOR_EACH(migration, &vm->migrations)
		ks_migration_fini(migration);
	free(vm->vcpus.items);
	free(vm->migrations.items);
	free(vm->full_cgroup);
	free(vm);
}

struct ks_fault_tally ks_vm_faults(const struct ks_vm_memory *vm, enum ks_fault_cause cause)
{
	struct ks_fault_tally sum = { 0 };

	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		ks_fault_tally_add(&sum, (*vcpu)->causes[cause]);
	return sum;
}

enum ks_balloon_source ks_vm_balloon_source(const struct ks_vm_memory *vm)
{
	const struct ks_balloon *host = &vm->balloons[KS_BALLOON_BY_HOST],
				*guest = &vm->balloons[KS_BALLOON_BY_GUEST];

	return !guest->is_watched || host->inflated_bytes + host->deflated_bytes >
					     guest->inflated_bytes + guest->deflated_bytes
		       ? KS_BALLOON_BY_HOST
		       : KS_BALLOON_BY_GUEST;
}

/*
 * A VMM's own count of swapped pages leaves out shared memory. A VM that has pages in swap may
 * still be reading a file, so the host must have swapped something in as well.
 */
static bool reads_swap(const struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *now,
		       const struct ks_host_paging_chunk *host)
{
	bool may_have_swap = now->swapped_bytes || vm->latest.swapped_bytes ||
			     now->shared_bytes > now->anonymous_bytes;

	return may_have_swap && (host->swap_ins != vm->host_totals.swap_ins || vm->read_swap);
}

/* A first touch makes the VM larger. Of its other minor faults, the host counts those for NUMA. */
static void weigh(const struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *now,
		  const struct ks_host_paging_chunk *host, uint32_t page_bytes,
		  struct ks_fault_evidence *evidence)
{
	const struct ks_vm_memory_chunk *before = &vm->latest;
	uint64_t grown_bytes = ks_gain(ks_resident_bytes(now) + now->swapped_bytes,
				       ks_resident_bytes(before) + before->swapped_bytes);
	bool is_swapping_in = now->swapped_bytes < before->swapped_bytes;

	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		evidence->minor += ks_fault_batch_minor(&(*vcpu)->batch);
		is_swapping_in |= ks_fault_batch_has_reads(&(*vcpu)->batch);
	}

	uint64_t others = ks_gain(evidence->minor, grown_bytes / page_bytes);

	evidence->reads_swap = reads_swap(vm, now, host);
	evidence->numa = KS_MIN(others, ks_gain(host->numa_faults, vm->host_totals.numa_faults));
	if (is_swapping_in && (evidence->reads_swap || before->swapped_bytes > now->swapped_bytes))
		evidence->swap_cached = others - evidence->numa;
}

void ks_vm_settle_faults(struct ks_vm_memory *vm, const struct ks_vm_memory_chunk *sizes,
			 const struct ks_host_paging_chunk *host, uint32_t page_bytes)
{
	struct ks_migration *migration = ks_vm_migration(vm);
	/* Where nothing tells, swap is the likelier source of a page. */
	struct ks_fault_evidence evidence = { .has_counters = sizes && vm->latest.pid,
					      .reads_swap = vm->read_swap || !vm->latest.pid,
					      .logs_ram = migration };
	bool has_reads = false;

	if (evidence.has_counters)
		weigh(vm, sizes, host, page_bytes, &evidence);
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		struct ks_fault_tally causes[KS_FAULT_CAUSES] = { 0 };

		has_reads |= ks_fault_batch_has_reads(&(*vcpu)->batch);
		ks_fault_batch_settle(&(*vcpu)->batch, &evidence, causes);
		for (size_t cause = 0; cause < KS_FAULT_CAUSES; cause++)
			ks_fault_tally_add(&(*vcpu)->causes[cause], causes[cause]);
		if (migration)
			ks_fault_tally_add(&ks_migration_round(migration)->faults,
					   causes[KS_FAULT_LOGGING]);
	}
	/* A wait may outlast the reading that saw its page asked for, so this is remembered. */
	if (evidence.has_counters && (has_reads || evidence.reads_swap))
		vm->read_swap = evidence.reads_swap &&
				(host->swap_ins != vm->host_totals.swap_ins || !has_reads);
}

void ks_vm_move_balloon(struct ks_vm_memory *vm, enum ks_balloon_source source,
			uint64_t inflated_bytes, uint64_t deflated_bytes, uint64_t span_ns)
{
	struct ks_balloon *balloon = &vm->balloons[source];
	bool has_moved = inflated_bytes || deflated_bytes;

	balloon->is_watched = true;
	balloon->inflated_bytes += inflated_bytes;
	balloon->deflated_bytes += deflated_bytes;
	balloon->moving_ns += has_moved ? span_ns : 0;
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		const struct ks_vcpu_counts *counts = &(*vcpu)->account->counts;
		struct ks_exit_time *before = &(*vcpu)->at_balloon_reading[source],
				    *cost = &(*vcpu)->with_balloon[source];
		struct ks_exit_time now = { counts->part_ns[KS_PART_KVM],
					    counts->part_ns[KS_PART_VMM], counts->blocked_memory_ns,
					    ks_fault_lost_ns(
						    &(*vcpu)->causes[KS_FAULT_FIRST_TOUCH]) };

		if (has_moved) {
			cost->kvm_ns += now.kvm_ns - before->kvm_ns;
			cost->vmm_ns += now.vmm_ns - before->vmm_ns;
			cost->memory_ns += now.memory_ns - before->memory_ns;
			cost->first_touch_ns += now.first_touch_ns - before->first_touch_ns;
		}
		*before = now;
	}
}

static void add_counter(uint64_t *sum, uint64_t more, bool is_first)
{
	if (is_first || *sum == KS_NO_COUNTER)
		*sum = more;
	else if (more != KS_NO_COUNTER)
		*sum += more;
}

void ks_guest_pressure_add(struct ks_guest_pressure_chunk *sum,
			   const struct ks_guest_pressure_chunk *more)
{
	bool is_first = !sum->span_ns;

	sum->span_ns += more->span_ns;
	add_counter(&sum->stalled_ns, more->stalled_ns, is_first);
	add_counter(&sum->scanned_pages, more->scanned_pages, is_first);
	add_counter(&sum->swap_ins, more->swap_ins, is_first);
	add_counter(&sum->oom_kills, more->oom_kills, is_first);
	add_counter(&sum->refaults, more->refaults, is_first);
	add_counter(&sum->inflated_bytes, more->inflated_bytes, is_first);
	add_counter(&sum->deflated_bytes, more->deflated_bytes, is_first);
}
