#include "analysis/memory/memory_report.h"

#include "analysis/memory/memory_rows.h"

static struct ks_cell counter(uint64_t value)
{
	return ks_number_if(value != KS_NO_COUNTER, value);
}

static void put_tally(struct ks_row *row, enum ks_fault_cause cause, struct ks_fault_tally tally,
		      uint64_t wall_ns)
{
	uint64_t lost_ns = ks_fault_lost_ns(&tally);

	ks_row_put(row, "cause", "Cause", KS_TEXT, ks_text(ks_fault_cause_name(cause)));
	ks_row_put(row, "count", "Faults", KS_COUNT, ks_number(tally.count));
	ks_row_put_ms(row, "handling_ns", "Handling (ms)", ks_number(tally.handling_ns));
	ks_row_put_ms(row, "waiting_ns", "Waiting (ms)", ks_number(tally.waiting_ns));
	ks_row_put(row, "time_ns", NULL, KS_NS, ks_number(lost_ns));
	ks_row_put(row, "mean_ns", "Each", KS_NS,
		   ks_number_if(tally.count, lost_ns / (tally.count ?: 1)));
	ks_row_put(row, "wall_ns", NULL, KS_NS, ks_number(wall_ns));
	ks_row_put(row, NULL, "Of its time", KS_PERCENT, ks_percent(lost_ns, wall_ns));
}

struct cause_of_vcpu {
	const struct ks_shown_vm *vm;
	const struct ks_vcpu_memory *vcpu;
	enum ks_fault_cause cause;
	size_t order;
};

static int compare_costs(const void *left, const void *right)
{
	const struct cause_of_vcpu *a = left, *b = right;

	return KS_COMPARE(ks_fault_lost_ns(&b->vcpu->causes[b->cause]),
			  ks_fault_lost_ns(&a->vcpu->causes[a->cause]))
		       ?: KS_COMPARE(a->order, b->order);
}

static void add_faults(struct ks_result *result, const struct ks_shown_vms *vms,
		       const struct ks_memory *memory)
{
	struct ks_row row = ks_memory_table(result, "faults", "Second-level faults, by cause");
	KS_VEC(struct cause_of_vcpu) all = { 0 };

	KS_VEC_FOR_EACH(vm, vms) {
		for (size_t i = 0; i < vm->budget->vcpu_count; i++) {
			const struct ks_vcpu_memory *vcpu =
				ks_memory_of(memory, vm->budget->vcpus[i]);

			for (enum ks_fault_cause cause = 0; cause < KS_FAULT_CAUSES; cause++)
				if (vcpu->causes[cause].count || vcpu->causes[cause].waiting_ns)
					KS_VEC_PUSH(&all, (struct cause_of_vcpu){ vm, vcpu, cause,
										  all.len });
		}
	}
	KS_VEC_SORT(&all, compare_costs);
	KS_VEC_FOR_EACH(item, &all) {
		const struct ks_vcpu_account *account = item->vcpu->account;

		ks_row_put_shown_vm(&row, item->vm);
		ks_row_put(&row, "vcpu", "vCPU", KS_ID, ks_id(account->vcpu));
		ks_row_put(&row, "tid", NULL, KS_ID, ks_id(account->tid));
		put_tally(&row, item->cause, item->vcpu->causes[item->cause],
			  ks_wall_ns(account->counts.part_ns));
		ks_row_end(&row);
	}
	if (!all.len && vms->len && memory->sees_faults)
		ks_section_heading(ks_result_top(result), "No vCPU had a second-level fault.");
	free(all.items);
}

static void add_sizes(struct ks_result *result, const struct ks_shown_vms *vms)
{
	struct ks_row row = ks_memory_table(result, "vms", "Each VM's memory on the host, in MiB");

	KS_VEC_FOR_EACH(vm, vms) {
		const struct ks_vm_memory_chunk *first = &vm->memory->first,
						*last = &vm->memory->last;

		if (!last->pid)
			continue;
		ks_row_put_shown_vm(&row, vm);
		ks_row_put_mib(&row, "start_resident_bytes", "Resident at first",
			       ks_number(ks_resident_bytes(first)));
		ks_row_put_mib(&row, "resident_bytes", "at last",
			       ks_number(ks_resident_bytes(last)));
		ks_row_put_mib(&row, "start_swapped_bytes", "In swap at first",
			       ks_number(first->swapped_bytes));
		ks_row_put_mib(&row, "swapped_bytes", "at last", ks_number(last->swapped_bytes));
		ks_row_put_mib(&row, "huge_page_bytes", "In huge pages", counter(last->huge_bytes));
		ks_row_put_mib(&row, "small_page_bytes", "in small", counter(last->small_bytes));
		ks_row_put(&row, "full_cgroup", NULL, KS_TEXT, ks_text(vm->memory->full_cgroup));
		ks_row_end(&row);
	}
}

static void add_balloons(struct ks_result *result, const struct ks_shown_vms *vms)
{
	struct ks_row row =
		ks_memory_table(result, "balloons", "Memory that guests gave back, in MiB");

	KS_VEC_FOR_EACH(vm, vms) {
		enum ks_balloon_source source = ks_vm_balloon_source(vm->memory);
		const struct ks_balloon *balloon = &vm->memory->balloons[source];

		if (!balloon->inflated_bytes && !balloon->deflated_bytes &&
		    !vm->memory->discarded_bytes)
			continue;
		ks_row_put_shown_vm(&row, vm);
		ks_row_put_mib(&row, "inflated_bytes", "Balloon inflated",
			       ks_number(balloon->inflated_bytes));
		ks_row_put_mib(&row, "deflated_bytes", "deflated",
			       ks_number(balloon->deflated_bytes));
		ks_row_put_ms(&row, "moving_ns", "Moving (ms)", ks_number(balloon->moving_ns));
		ks_row_put(&row, "counted_by", "Counted by", KS_TEXT,
			   ks_text(source == KS_BALLOON_BY_GUEST ? "guest" : "host"));
		ks_row_put_mib(&row, "discarded_bytes", "Discarded in large blocks",
			       ks_number(vm->memory->discarded_bytes));
		ks_row_end(&row);
	}
}

static void add_guests(struct ks_result *result, const struct ks_shown_vms *vms)
{
	struct ks_row row =
		ks_memory_table(result, "guests", "Inside each guest, by its own counters");

	KS_VEC_FOR_EACH(vm, vms) {
		const struct ks_guest_pressure_chunk *sum = &vm->memory->pressure;
		struct ks_cell stalled = counter(sum->stalled_ns);

		if (!sum->span_ns)
			continue;
		ks_row_put_shown_vm(&row, vm);
		ks_row_put(&row, "duration_ns", NULL, KS_NS, ks_number(sum->span_ns));
		ks_row_put(&row, "stalled_ns", NULL, KS_NS, stalled);
		ks_row_put(&row, NULL, "Stalled on memory", KS_PERCENT,
			   stalled.known
				   ? ks_percent(KS_MIN(sum->stalled_ns, sum->span_ns), sum->span_ns)
				   : stalled);
		ks_row_put(&row, "scanned_pages", "Pages scanned", KS_COUNT,
			   counter(sum->scanned_pages));
		ks_row_put(&row, "swap_ins", "Swap-ins", KS_COUNT, counter(sum->swap_ins));
		ks_row_put(&row, "oom_kills", "OOM kills", KS_COUNT, counter(sum->oom_kills));
		ks_row_end(&row);
	}
}

static void note_gaps(const struct ks_memory *memory, struct ks_notes *notes)
{
	const struct ks_memory_setup_chunk *setup = &memory->setup;

	if (!memory->sees_faults)
		ks_warn(notes,
			"with no kvm_page_fault or kvm_guest_fault events, no fault is seen; "
			"`kvmscope record --full` records them on x86 and arm64");
	if (!setup->page_bytes)
		ks_warn(notes, "the recording lacks the host's memory counters, so most faults "
			       "have no cause, and any read counts as a swap-in; `kvmscope record "
			       "--full` records them");
	else if (!setup->watches_slots)
		ks_warn(notes, "migrations and the VMMs' discards were not recorded: %s",
			setup->obstacle);
	else if (!setup->knows_old_slots)
		ks_warn(notes, "the host's KVM has no BTF, so of a migration that began before the "
			       "recording only the faults are shown");
}

struct ks_result *ks_memory_result(const struct ks_memory *memory, const char *selection,
				   struct ks_notes *notes)
{
	const struct ks_budget *budget = memory->budget;
	struct ks_result *result = ks_result_new();
	struct ks_section *top = ks_result_top(result);
	struct ks_shown_vms vms = { 0 };
	KS_SCOPED(ks_vcpu_summary) summary;

	ks_vcpu_summary_init(&summary, budget, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS));
	KS_VEC_FOR_EACH(vm, &summary.vms)
		KS_VEC_PUSH(&vms, (struct ks_shown_vm){ ks_memory_of(memory, vm->vcpus[0])->vm, vm,
							ks_vm_of_vcpu(&summary, vm->vcpus[0]) });
	ks_section_heading(top, "Memory over %.2f s, for %s",
			   (double)(budget->end_ns - budget->start_ns) / KS_NS_PER_S, selection);
	ks_section_fact(top, "start_ns", NULL, KS_NS, ks_number(budget->start_ns));
	ks_section_fact(top, "end_ns", NULL, KS_NS, ks_number(budget->end_ns));
	ks_section_fact(top, "duration_ns", NULL, KS_NS,
			ks_number(budget->end_ns - budget->start_ns));
	ks_section_fact(top, "lost_events", NULL, KS_COUNT, ks_number(budget->lost_events));
	add_faults(result, &vms, memory);
	add_sizes(result, &vms);
	add_balloons(result, &vms);
	add_guests(result, &vms);
	ks_add_migration_tables(result, &vms, budget);
	note_gaps(memory, notes);
	free(vms.items);
	return result;
}
