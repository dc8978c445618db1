#include "live/judge.h"

#include "analysis/io/io_tracker.h"
#include "analysis/why/diagnosis.h"
#include "analysis/why/guest_tasks.h"
#include "live/memory_estimate.h"

void ks_judge_fini(struct ks_judge *judge)
{
	ks_budget_fini(&judge->budget);
	ks_exit_loads_fini(&judge->exits);
	ks_io_reading_fini(&judge->disks);
	KS_MAP_FOR_EACH(slot, &judge->pressures)
		free(slot->value);
	ks_map_fini(&judge->pressures);
	if (judge->samples)
		ks_guest_tasks_analysis.free(judge->samples);
	*judge = (struct ks_judge){ 0 };
}

void ks_judge_add(struct ks_judge *judge, const struct ks_budget *budget,
		  const struct ks_exit_table *exits, const struct ks_key_names *names)
{
	ks_budget_add(&judge->budget, budget);
	judge->exits.kind = exits->kind;
	judge->exits.names = names;
	ks_exit_loads_add_table(&judge->exits, exits,
				judge->budget.end_ns - judge->budget.start_ns);
}

static void add_disk(struct ks_judge *judge, const struct ks_vm *vm,
		     const struct ks_guest_report *report)
{
	struct ks_io_vm *sums =
		ks_io_reading_vm(&judge->disks, vm->name, vm->pid, vm->start_time_ns);
	struct ks_io_device *disk =
		report->kind == KS_GUEST_DISK ? ks_io_vm_device(sums, &report->disk.about) : NULL;

	sums->was_read = true;
	if (disk)
		ks_io_counts_add(&disk->counts, &report->disk.counts);
}

static void add_pressure(struct ks_judge *judge, const struct ks_guest_pressure_chunk *more)
{
	struct ks_guest_pressure_chunk *sum = ks_map_get(&judge->pressures, (uint32_t)more->pid);

	if (!sum)
		ks_map_put(&judge->pressures, (uint32_t)more->pid,
			   sum = KS_NEW(struct ks_guest_pressure_chunk));
	ks_guest_pressure_add(sum, more);
}

static void add_samples(struct ks_judge *judge, const struct ks_guest_report *report)
{
	judge->samples = judge->samples ?: ks_guest_tasks_new();

	struct ks_vcpu_samples *sum =
		ks_guest_tasks_vcpu(judge->samples, report->pid, report->samples.tid);

	sum->all += report->samples.all;
	sum->in_user_space += report->samples.in_user_space;
	sum->with_task += report->samples.with_task;
	sum->of_idle_task += report->samples.of_idle_task;
}

void ks_judge_add_report(struct ks_judge *judge, const struct ks_vm *vm,
			 const struct ks_guest_report *report)
{
	if (report->kind == KS_GUEST_DISKS_READ || report->kind == KS_GUEST_DISK)
		add_disk(judge, vm, report);
	else if (report->kind == KS_GUEST_PRESSURE)
		add_pressure(judge, &report->pressure);
	else if (report->kind == KS_GUEST_SAMPLES)
		add_samples(judge, report);
}

void ks_judge_decide(struct ks_judge *judge, const struct ks_paging_reading *paging,
		     void (*take)(void *context, const struct ks_case *c), void *context)
{
	static char not_measured[] = "it is not measured";
	KS_SCOPED(ks_memory_estimate) estimate;
	KS_SCOPED(ks_diagnosis) diagnosis;
	struct ks_analysis_set totals = { 0 };

	ks_memory_estimate_init(&estimate, &judge->budget, &judge->exits, paging,
				&judge->pressures);
	KS_VEC_FOR_EACH(vm, &judge->disks.vms)
		ks_io_vm_find_iostats_off(*vm);
	for (const struct ks_analysis *const *ops = ks_analyses; *ops; ops++) {
		struct ks_running_analysis *row = KS_VEC_ADD(&totals.rows);

		row->ops = *ops;
		if (*ops == &ks_memory_analysis)
			row->state = &estimate.memory;
		else if (*ops == &ks_io_analysis)
			row->state = &judge->disks;
		else if (*ops == &ks_guest_tasks_analysis)
			row->state = judge->samples;
		row->obstacle = row->state ? NULL : not_measured;
	}
	ks_diagnosis_init_from_totals(&diagnosis, &judge->budget, &totals,
				      &KS_WHOLE_SCOPE(KS_LEVEL_VMS));
	KS_VEC_FOR_EACH(c, &diagnosis.cases)
		take(context, c);
	free(totals.rows.items);
}
