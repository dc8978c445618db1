/*
 * follow_faults.c - each vCPU's second-level faults by cause, over time.
 *
 * Most faults get their causes only at the next reading of the host's counters, which may be
 * seconds later. So this notes how many a vCPU had in each interval, and once they all have causes,
 * divides each cause among those intervals in proportion.
 */
#include "analysis/memory/memory_tracker.h"
#include "analysis/overview/timeline.h"

enum { FAULTS, HANDLING, WAITING, MEASURES };

struct moment {
	uint64_t time_ns, amounts[MEASURES];
};

struct followed_vcpu {
	const struct ks_vcpu_memory *memory;
	const struct ks_machine *vm;
	uint64_t seen[MEASURES], placed[KS_FAULT_CAUSES][MEASURES]; /* running totals */
	KS_VEC(struct moment) unplaced;
};

struct row_data {
	const struct ks_vcpu_account *account;
	enum ks_fault_cause cause;
};

static const struct ks_breakdown_kind kind = {
	"faults_over_time",
	"count handling_ns waiting_ns",
	.ranks = 1 << HANDLING | 1 << WAITING,
	.data_bytes = sizeof(struct row_data),
	.max_rows = 500,
	.max_bytes = 120000,
};

struct follower {
	struct ks_timeline *timeline;
	const struct ks_memory *memory;
	struct ks_breakdown faults;
	struct ks_map vcpus;	      /* by the serial of their accounts */
	uint64_t looked_ns, until_ns; /* the last look at all vCPUs, and the end of its interval */
};

static uint64_t amount_of(const struct ks_fault_tally *tally, uint32_t measure)
{
	return measure == FAULTS     ? tally->count
	       : measure == HANDLING ? tally->handling_ns
				     : tally->waiting_ns;
}

static void place(struct follower *follower, struct followed_vcpu *vcpu, enum ks_fault_cause cause,
		  uint32_t measure)
{
	const struct ks_vcpu_account *account = vcpu->memory->account;
	uint64_t total = amount_of(&vcpu->memory->causes[cause], measure);
	uint64_t amount = ks_gain(total, vcpu->placed[cause][measure]);
	uint64_t all = 0, passed = 0, given = 0;

	if (!amount)
		return;

	struct ks_breakdown_row *row =
		ks_breakdown_row(&follower->faults, vcpu->vm, account->serial, cause);

	*(struct row_data *)row->data = (struct row_data){ account, cause };
	vcpu->placed[cause][measure] = total;
	KS_VEC_FOR_EACH(moment, &vcpu->unplaced)
		all += moment->amounts[measure];
	KS_VEC_FOR_EACH(moment, &vcpu->unplaced) {
		passed += moment->amounts[measure];

		uint64_t due = all ? (uint64_t)((unsigned __int128)amount * passed / all) : amount;

		ks_series_add(&follower->faults.series, row->first_series + measure,
			      moment->time_ns, due - given);
		given = due;
	}
}

static struct ks_fault_tally sum_of_batch(const struct ks_fault_batch *batch)
{
	struct ks_fault_tally sum = batch->protected;

	ks_fault_tally_add(&sum, batch->deferred);
	for (size_t i = 0; i < KS_FAULT_BUCKETS; i++)
		ks_fault_tally_add(&sum, batch->absent[i]);
	return sum;
}

static struct followed_vcpu *follow(struct follower *follower, const struct ks_vcpu_memory *memory)
{
	struct followed_vcpu *vcpu = ks_map_get(&follower->vcpus, memory->account->serial);

	if (!vcpu) {
		vcpu = KS_NEW(struct followed_vcpu);
		vcpu->memory = memory;
		vcpu->vm = ks_map_get(&follower->timeline->session->machines->by_pid,
				      (uint32_t)memory->account->vm_pid);
		ks_map_put(&follower->vcpus, memory->account->serial, vcpu);
	}
	return vcpu;
}

static void look_at(struct follower *follower, const struct ks_vcpu_memory *memory)
{
	struct followed_vcpu *vcpu = follow(follower, memory);
	struct ks_fault_tally batch = sum_of_batch(&memory->batch), all = batch;
	struct moment moment = { .time_ns = follower->looked_ns };
	bool has_news = false;

	for (enum ks_fault_cause cause = 0; cause < KS_FAULT_CAUSES; cause++)
		ks_fault_tally_add(&all, memory->causes[cause]);
	for (uint32_t measure = 0; measure < MEASURES; measure++) {
		moment.amounts[measure] = ks_gain(amount_of(&all, measure), vcpu->seen[measure]);
		vcpu->seen[measure] += moment.amounts[measure];
		has_news |= moment.amounts[measure] > 0;
	}
	if (has_news)
		KS_VEC_PUSH(&vcpu->unplaced, moment);
	if (!vcpu->unplaced.len || batch.count || ks_fault_lost_ns(&batch))
		return;
	for (enum ks_fault_cause cause = 0; cause < KS_FAULT_CAUSES; cause++)
		for (uint32_t measure = 0; measure < MEASURES; measure++)
			place(follower, vcpu, cause, measure);
	vcpu->unplaced.len = 0;
}

static void look_at_all(struct follower *follower)
{
	KS_MAP_FOR_EACH(slot, &follower->memory->vcpus)
		look_at(follower, slot->value);
}

static void look_at_reading(struct follower *follower, const struct ks_event *ev)
{
	struct ks_cursor body = ks_event_cursor(ev, ev->chunk.body);
	const struct ks_vm_memory *vm =
		ks_memory_of_pid(follower->memory, ks_vm_memory_chunk_get(&body).pid);

	for (size_t i = 0; vm && i < vm->vcpus.len; i++)
		look_at(follower, vm->vcpus.items[i]);
}

static void on_event(void *state, const struct ks_event *ev)
{
	struct follower *follower = state;
	const struct ks_time_axis *axis = &follower->timeline->axis;

	if (KS_UNLIKELY(ev->type == KS_RECORD_EVENT_UPDATE) && ev->chunk.kind == KS_CHUNK_VM_MEMORY)
		look_at_reading(follower, ev);
	if (KS_LIKELY(axis->end_ns <= follower->until_ns) || !axis->interval_ns)
		return;
	look_at_all(follower);
	follower->looked_ns = axis->end_ns;
	follower->until_ns = axis->end_ns - 1 + axis->interval_ns -
			     (axis->end_ns - axis->start_ns) % axis->interval_ns;
}

static void init(void *state, struct ks_timeline *timeline, void *memory, struct ks_breakdown **out)
{
	struct follower *follower = state;

	follower->timeline = timeline;
	follower->memory = memory;
	ks_breakdown_init(*out = &follower->faults, &kind, &timeline->axis);
}

static bool name_faults(void *context KS_UNUSED, const struct ks_breakdown_row *row,
			struct ks_row_names *out)
{
	const struct row_data *data = row->data;

	*out = (struct ks_row_names){ data->account->tid, ks_fault_cause_name(data->cause) };
	return row->vm && !data->account->left_out;
}

static void report(void *state, struct ks_page *page)
{
	struct follower *follower = state;

	look_at_all(follower);
	ks_breakdown_report(&follower->faults, follower->timeline->session->machines, name_faults,
			    NULL, page);
}

static void fini(void *state)
{
	struct follower *follower = state;

	KS_MAP_FOR_EACH(slot, &follower->vcpus) {
		free(((struct followed_vcpu *)slot->value)->unplaced.items);
		free(slot->value);
	}
	ks_map_fini(&follower->vcpus);
}

const struct ks_follower ks_fault_follower = {
	&ks_memory_analysis, "memory", sizeof(struct follower), init, on_event, report, fini,
};
