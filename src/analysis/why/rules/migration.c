/* migration: dirty logging, throttling and the final stop on a source; the wait on a destination.
 */
#include <inttypes.h>

#include "analysis/why/rules.h"
#include "analysis/why/rules/memory_case.h"

/* Logging that nobody is seen to read, as for a later snapshot, counts only if it costs this much.
 */
#define MIN_SHARE 0.10

/* The migration's thread may also take the vCPU's CPU. */
static uint64_t stolen_ns(const struct ks_vcpu_memory *vcpu)
{
	const struct ks_vm_memory *vm = vcpu->vm;
	uint64_t time_ns = 0;

	KS_VEC_FOR_EACH(culprit, &vcpu->account->culprits)
		if (vm->migrations.len && culprit->task.tid > 0 &&
		    culprit->task.tid == vm->migrations.items[vm->migrations.len - 1].tid)
			time_ns += culprit->time_ns;
	return time_ns;
}

/* How far a migration had come at the end of the chosen time. The recording may go on. */
enum stage { UNSEEN, LOGGING, CANCELLED, STOPPING, SENT };

static enum stage stage_of(const struct ks_migration *migration, uint64_t end_ns)
{
	if (!migration)
		return UNSEEN;
	if (migration->stop.start_ns && migration->stop.start_ns <= end_ns)
		return migration->stop.end_ns && migration->stop.end_ns <= end_ns ? SENT : STOPPING;
	return migration->end_ns && migration->end_ns <= end_ns ? CANCELLED : LOGGING;
}

struct loss {
	const struct ks_vcpu_memory *vcpu;
	uint64_t stop_ns;
	uint64_t after_stop_ns; /* in which it stayed stopped, if it then ran on */
	uint64_t wall_ns;	/* it ends where the VM has left */
	double share;
};

static struct loss loss_of(const struct ks_vcpu_memory *vcpu, const struct ks_migration *last,
			   const struct ks_budget *budget)
{
	struct loss loss = { vcpu, .wall_ns = ks_wall_ns(vcpu->account->counts.part_ns) };

	if (last)
		loss.stop_ns = ks_migration_stop_within_ns(last, budget->start_ns, budget->end_ns);
	if (stage_of(last, budget->end_ns) == SENT && vcpu->is_stopped)
		loss.wall_ns = KS_MIN(loss.wall_ns, ks_gain(last->stop.end_ns, budget->start_ns));
	else if (stage_of(last, budget->end_ns) == SENT)
		loss.after_stop_ns = ks_gain(vcpu->stopped_ns, loss.stop_ns);
	loss.share = ks_share_of(ks_fault_lost_ns(&vcpu->causes[KS_FAULT_LOGGING]) + vcpu->held_ns +
					 loss.stop_ns + loss.after_stop_ns + stolen_ns(vcpu),
				 loss.wall_ns);
	/* With Intel's page-modification log, a guest that runs may lose too little to be seen. */
	if (loss.share <= 0 && last && vcpu->account->counts.exits)
		loss.share = ks_share_of(1, loss.wall_ns);
	return loss;
}

static const char *tell_logging(struct ks_case *c, const struct ks_migration *last)
{
	bool began_earlier =
		last->began_earlier || last->start_ns < ks_case_memory(c)->budget->start_ns;
	uint64_t reads = last->chosen_log_reads;

	return ks_case_format(c, "The VMM %s logging writes to %s of RAM%s.",
			      began_earlier ? "was already" : "began",
			      ks_case_size(c, last->logged_bytes),
			      reads ? ks_case_format(c, ", and has read the log %" PRIu64 " time%s",
						     reads, reads == 1 ? "" : "s")
				    : "");
}

static const char *tell_stop(struct ks_case *c, const struct loss *loss,
			     const struct ks_migration *last)
{
	const struct ks_budget *budget = ks_case_memory(c)->budget;
	const char *whole = ks_case_time(c, (double)ks_migration_stop_ns(last, budget->end_ns));

	if (!last->stop.end_ns)
		return ks_case_format(c, "The final stop has so far taken %s.", whole);
	if (last->stop.start_ns >= budget->start_ns && last->stop.end_ns <= budget->end_ns)
		return ks_case_format(c, "The final stop took %s.", whole);
	return ks_case_format(c, "The final stop took %s, of which %s fell in the chosen time.",
			      whole, ks_case_time(c, (double)loss->stop_ns));
}

static const char *tell_numbers(struct ks_case *c, const struct loss *loss,
				const struct ks_migration *last)
{
	const struct ks_vcpu_memory *vcpu = loss->vcpu;
	const struct ks_fault_tally *faults = &vcpu->causes[KS_FAULT_LOGGING];
	KS_SCOPED(ks_buf) text = { 0 };

	if (!last)
		ks_buf_format(&text,
			      "The log itself was not seen, so it may also be that of a display.");
	else
		ks_buf_format(&text, "%s", tell_logging(c, last));
	if (faults->count)
		ks_buf_format(
			&text,
			" Logging makes those writes fault, which takes %.0f%% of the time: %s.",
			100 * ks_share_of(ks_fault_lost_ns(faults), loss->wall_ns),
			ks_case_fault_rate(c, *faults, loss->wall_ns));
	if (ks_share_of(vcpu->held_ns, loss->wall_ns) >= 0.01)
		ks_buf_format(&text, " The VMM throttles the vCPU for %.0f%% of the time.",
			      100 * ks_share_of(vcpu->held_ns, loss->wall_ns));
	if (ks_share_of(stolen_ns(vcpu), loss->wall_ns) >= 0.01)
		ks_buf_format(&text,
			      " The vCPU waits %.0f%% of the time while the migration's thread "
			      "runs on its CPU.",
			      100 * ks_share_of(stolen_ns(vcpu), loss->wall_ns));
	if (loss->stop_ns)
		ks_buf_format(&text, " %s", tell_stop(c, loss, last));
	if (ks_share_of(loss->after_stop_ns, loss->wall_ns) >= 0.01)
		ks_buf_format(&text, " The VM then stayed stopped for %s.",
			      ks_case_time(c, (double)loss->after_stop_ns));
	return ks_case_format(c, "%s", ks_buf_text(&text));
}

static const char *advise(const struct ks_migration *last, enum stage stage)
{
	if (stage == STOPPING || stage == SENT)
		return "A lower downtime limit shortens the final stop, at the price of more "
		       "rounds. "
		       "`kvmscope memory report` shows each round of a recording.";
	if (stage == CANCELLED && ks_migration_may_have_succeeded(last))
		return "The logging has ended. `virsh domjobinfo --completed` shows how the "
		       "migration went.";
	if (stage == CANCELLED)
		return "The migration has ended without a final stop, so it was cancelled or has "
		       "failed.";
	return "It passes when the migration ends. If the rounds do not get shorter, the guest "
	       "writes "
	       "faster than the link carries: raise the bandwidth or the downtime limit, switch to "
	       "post-copy, or cancel it with `virsh domjobabort`.";
}

/* The first round of a large VM takes minutes. Firecracker, for one, may log for a later snapshot.
 */
static bool logs_only_to_migrate(const struct ks_case *c)
{
	const char *vmm = c->vm ? c->vm->vmm : ks_case_vcpu_memory(c, c->vcpus->vcpus[0])->vm->vmm;

	return vmm && !strcmp(vmm, "qemu");
}

/* A source that is stopped would pass for paused, and must not be resumed like that. */
static void add_stopped_source(struct ks_case *c, double share, const char *state)
{
	ks_case_add(
		c, (struct ks_cause){
			   .share = share,
			   .subject = "source",
			   .finding = ks_case_format(c, "%s is stopped for %.0f%% of the time, %s.",
						     c->label, 100 * share, state),
			   .advice = "Look at the migration with `virsh domjobinfo`. Do not "
				     "resume the VM before that, since its guest may already run "
				     "on the destination.",
		   });
}

/* One that was stopped before the recording began shows no final stop. */
static bool check_stopped_earlier(struct ks_case *c, const struct ks_migration *last)
{
	double share = 0;

	if (stage_of(last, ks_case_memory(c)->budget->end_ns) != LOGGING ||
	    !logs_only_to_migrate(c))
		return false;
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++) {
		const struct ks_vcpu_account *vcpu = c->vcpus->vcpus[i];

		if (vcpu->counts.exits || ks_case_vcpu_memory(c, vcpu)->held_ns)
			return false;
		share = KS_MAX(share, ks_share_of_part(vcpu, KS_PART_BLOCKED));
	}
	if (share < MIN_SHARE)
		return false;
	add_stopped_source(c, share, "while its writes are logged for a migration");
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		ks_case_claim(c, c->vcpus->vcpus[i]->tid, KS_PART_BLOCKED,
			      c->vcpus->vcpus[i]->counts.part_ns[KS_PART_BLOCKED]);
	return true;
}

static uint64_t stopped_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu)
{
	return ks_case_vcpu_memory(c, vcpu)->stopped_ns;
}

/* The final stop ended before the chosen time, and the VM has not run since. */
static bool check_sent_earlier(struct ks_case *c)
{
	struct ks_sufferer worst = ks_find_sufferer(c, stopped_ns);

	if (worst.share < MIN_SHARE)
		return false;
	add_stopped_source(c, worst.share, "because it was migrated away");
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++)
		ks_case_claim(c, c->vcpus->vcpus[i]->tid, KS_PART_BLOCKED,
			      stopped_ns(c, c->vcpus->vcpus[i]));
	return true;
}

static const char *tell_loss(struct ks_case *c, double share, enum stage stage)
{
	static const char *const states[] = {
		[UNSEEN] = "has its writes logged, as for a migration, which costs",
		[LOGGING] = "is being migrated away, which costs",
		[CANCELLED] = "was being migrated away, which cost",
		[STOPPING] = "is being migrated away, which costs",
		[SENT] = "was migrated away, which cost",
	};

	return ks_case_format(c, "%s %s a vCPU %s%.0f%% of its time.", c->label, states[stage],
			      share < 0.01 ? "less than " : "",
			      100 * KS_MIN(KS_MAX(share, 0.01), 1.0));
}

static void check_source(struct ks_case *c, const struct ks_vm_memory *vm)
{
	const struct ks_memory *memory = ks_case_memory(c);
	const struct ks_migration *last = NULL;
	struct loss worst = { 0 };

	KS_VEC_FOR_EACH(migration, &vm->migrations)
		if (ks_migration_overlaps(migration, memory->budget->start_ns,
					  memory->budget->end_ns))
			last = migration;
	if (last ? check_stopped_earlier(c, last) : check_sent_earlier(c))
		return;
	for (size_t i = 0; i < c->vcpus->vcpu_count; i++) {
		struct loss loss =
			loss_of(ks_case_vcpu_memory(c, c->vcpus->vcpus[i]), last, memory->budget);

		if (ks_vcpu_can_be_judged(c->vcpus->vcpus[i]) && loss.share > worst.share)
			worst = loss;
	}

	enum stage stage = stage_of(last, memory->budget->end_ns);
	bool is_seen = memory->setup.knows_old_slots;
	bool is_active =
		last && (last->log_reads || !last->began_earlier || logs_only_to_migrate(c));

	if (!worst.vcpu || (is_seen && !last) || (!is_active && worst.share < MIN_SHARE)) {
		if (!is_seen)
			ks_case_unchecked(c, "%s", ks_memory_gap(memory));
		return;
	}
	ks_case_add(c, (struct ks_cause){
			       .share = worst.share,
			       .subject = "source",
			       .finding = tell_loss(c, worst.share, is_active ? stage : UNSEEN),
			       .detail = tell_numbers(c, &worst, last),
			       .advice = advise(last, stage),
		       });
	ks_case_claim_faults(c, KS_FAULT_LOGGING);
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus) {
		ks_case_claim(c, (*vcpu)->account->tid, KS_PART_BLOCKED,
			      (*vcpu)->held_ns + (*vcpu)->stopped_ns);
		ks_case_claim(c, (*vcpu)->account->tid, KS_PART_STEAL, stolen_ns(*vcpu));
	}
}

static void check_destination(struct ks_case *c, const struct ks_vm_memory *vm)
{
	const struct ks_arrival *arrival = &vm->arrival;
	const struct ks_budget *budget = ks_case_memory(c)->budget;
	uint64_t wall_ns = ks_wall_ns(c->vcpus->vcpus[0]->counts.part_ns);
	uint64_t ran_ns =
		arrival->first_run_ns ? ks_gain(budget->end_ns, arrival->first_run_ns) : 0;
	double share = ks_share_of(ks_gain(wall_ns, ran_ns), wall_ns);

	if (share <= 0)
		return;
	ks_case_add(c,
		    (struct ks_cause){
			    .share = share,
			    .subject = "destination",
			    .finding = ks_case_format(c,
						      "%s %s a migration or a snapshot, and did "
						      "not run for %.0f%% of the time.",
						      c->label,
						      ran_ns ? "has arrived by" : "is arriving by",
						      100 * share),
			    .detail = ks_case_format(
				    c, "In all, its VMM took in %s before any vCPU ran.",
				    ks_case_size(c, arrival->received_bytes)),
			    .advice = "Until the final stop, the guest runs on the source. Measure "
				      "there for what the "
				      "migration costs it.",
		    });
	KS_VEC_FOR_EACH(vcpu, &vm->vcpus)
		ks_case_claim(c, (*vcpu)->account->tid, KS_PART_BLOCKED, (*vcpu)->unstarted_ns);
}

void ks_check_migration(struct ks_case *c)
{
	const struct ks_vm_memory *vm = ks_case_require_memory(c);

	if (vm)
		check_source(c, vm);
	if (vm && vm->arrival.is_destination)
		check_destination(c, vm);
}
