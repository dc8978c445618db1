#include "analysis/vcpu/vcpu_triggers.h"

#include <inttypes.h>

#include "analysis/vcpu/vcpu_tracker.h"

#define STEAL_SPAN_NS KS_NS_PER_S
/* That span slides on in steps. A step ends with a round, and lasts at least its share. */
#define STEPS 10

struct stretch {
	uint64_t from_ns, to_ns;
};

struct watched_vcpu {
	/* Spans come nearly in order, so a stretch may yet join the one that was begun before. */
	struct stretch stall, earlier;
	struct stretch too_long; /* not reported yet; or zeroes */
	uint64_t reported_ns;	 /* the end of the last stall that was reported */
	uint64_t steal_ns[STEPS];
	bool has_run; /* a vCPU that its guest has not started is not stalled */
};

struct ks_vcpu_triggers {
	struct ks_trigger_limits limits;
	struct ks_filter no_filter;
	struct ks_vcpu_tracker *tracker;
	struct ks_map by_serial;
	uint64_t step_count, step_start_ns[STEPS];
};

static bool touches(struct stretch a, struct stretch b)
{
	return a.from_ns <= b.to_ns && b.from_ns <= a.to_ns;
}

static struct stretch joined(struct stretch a, struct stretch b)
{
	return (struct stretch){ KS_MIN(a.from_ns, b.from_ns), KS_MAX(a.to_ns, b.to_ns) };
}

static void add_stalled_time(struct watched_vcpu *vcpu, struct stretch more, uint64_t limit_ns)
{
	if (touches(vcpu->stall, more)) {
		more = joined(vcpu->stall, more);
	} else if (vcpu->stall.to_ns > vcpu->earlier.to_ns) {
		vcpu->earlier = vcpu->stall;
	}
	vcpu->stall = touches(vcpu->earlier, more) ? joined(vcpu->earlier, more) : more;
	if (vcpu->stall.to_ns - vcpu->stall.from_ns >= limit_ns &&
	    vcpu->stall.from_ns >= vcpu->reported_ns)
		vcpu->too_long = vcpu->stall;
}

static struct watched_vcpu *watched(struct ks_vcpu_triggers *triggers,
				    const struct ks_vcpu_account *account)
{
	struct watched_vcpu *vcpu = ks_map_get(&triggers->by_serial, account->serial);

	if (!vcpu)
		ks_map_put(&triggers->by_serial, account->serial,
			   vcpu = KS_NEW(struct watched_vcpu));
	return vcpu;
}

static void take_span(void *context, const struct ks_vcpu_span *span)
{
	struct ks_vcpu_triggers *triggers = context;
	struct watched_vcpu *vcpu = watched(triggers, span->account);

	if (span->part == KS_PART_GUEST || span->part == KS_PART_POLL || span->part == KS_PART_IDLE)
		vcpu->has_run = true;
	else if (vcpu->has_run && span->part != KS_PART_UNKNOWN)
		add_stalled_time(vcpu, (struct stretch){ span->start_ns, span->end_ns },
				 triggers->limits.stall_ns);
}

int ks_vcpu_triggers_new(struct ks_session *session, struct ks_trigger_limits limits,
			 struct ks_vcpu_triggers **out, struct ks_error *err)
{
	struct ks_vcpu_triggers *triggers = KS_NEW(struct ks_vcpu_triggers);

	triggers->limits = limits;
	if (ks_vcpu_tracker_new(session, &triggers->no_filter, &triggers->tracker, err)) {
		free(triggers);
		return err->code;
	}
	if (limits.stall_ns)
		ks_vcpu_tracker_set_sink(triggers->tracker,
					 (struct ks_vcpu_sink){ take_span, .context = triggers });
	ks_session_observe(session, ks_vcpu_tracker_observer(triggers->tracker));
	*out = triggers;
	return 0;
}

void ks_vcpu_triggers_free(struct ks_vcpu_triggers *triggers)
{
	if (!triggers)
		return;
	KS_MAP_FOR_EACH(slot, &triggers->by_serial)
		free(slot->value);
	ks_map_fini(&triggers->by_serial);
	ks_vcpu_tracker_free(triggers->tracker);
	free(triggers);
}

static char *name_of(const struct ks_vcpu_account *account)
{
	return account->vcpu < 0 ? ks_format("a vCPU of %s", account->vm)
				 : ks_format("vCPU %d of %s", account->vcpu, account->vm);
}

/* Takes every vCPU's unreported stall, and gives the one that began first. */
static bool find_stall(struct ks_vcpu_triggers *triggers, const struct ks_budget *budget,
		       uint64_t since_ns, struct ks_trigger *out)
{
	const struct ks_vcpu_account *victim = NULL;
	struct stretch first = { 0 };

	KS_VEC_FOR_EACH(account, &budget->accounts) {
		struct watched_vcpu *vcpu = ks_map_get(&triggers->by_serial, (*account)->serial);

		if (!vcpu || !vcpu->too_long.to_ns)
			continue;
		if (!(*account)->left_out && vcpu->too_long.to_ns > since_ns &&
		    (!victim || vcpu->too_long.from_ns < first.from_ns)) {
			victim = *account;
			first = vcpu->too_long;
		}
		vcpu->reported_ns = vcpu->too_long.to_ns;
		vcpu->too_long = (struct stretch){ 0 };
	}
	if (!victim)
		return false;

	KS_AUTO_FREE char *name = name_of(victim);

	*out = (struct ks_trigger){ "stall",
				    ks_format("%s stalled for %" PRIu64 " ms or more", name,
					      (first.to_ns - first.from_ns) / KS_NS_PER_MS) };
	return true;
}

static void end_step(struct ks_vcpu_triggers *triggers, const struct ks_budget *budget)
{
	size_t step = triggers->step_count++ % STEPS;

	triggers->step_start_ns[step] = budget->start_ns;
	KS_VEC_FOR_EACH(account, &budget->accounts)
		watched(triggers, *account)->steal_ns[step] =
			(*account)->counts.part_ns[KS_PART_STEAL];
}

static bool find_steal(struct ks_vcpu_triggers *triggers, const struct ks_budget *budget,
		       uint64_t since_ns, struct ks_trigger *out)
{
	const struct ks_vcpu_account *victim = NULL;
	double worst = triggers->limits.steal_share;
	uint64_t first = triggers->step_count, from_ns = budget->end_ns;

	while (first && budget->end_ns - from_ns < STEAL_SPAN_NS)
		from_ns = triggers->step_start_ns[--first % STEPS];
	if (budget->end_ns - from_ns < STEAL_SPAN_NS || from_ns < since_ns)
		return false;
	KS_VEC_FOR_EACH(account, &budget->accounts) {
		const struct watched_vcpu *vcpu = watched(triggers, *account);
		double share = 0;

		for (uint64_t step = first; step < triggers->step_count; step++)
			share += (double)vcpu->steal_ns[step % STEPS] /
				 (double)(budget->end_ns - from_ns);
		if (!(*account)->left_out && share >= worst) {
			victim = *account;
			worst = share;
		}
	}
	if (!victim)
		return false;

	KS_AUTO_FREE char *name = name_of(victim);

	*out = (struct ks_trigger){ "steal", ks_format("%s had %.0f%% steal within a second", name,
						       100 * worst) };
	return true;
}

static void begin_step(struct ks_vcpu_triggers *triggers, struct ks_budget *budget)
{
	KS_VEC_FOR_EACH(account, &budget->accounts)
		if ((*account)->ended)
			free(ks_map_remove(&triggers->by_serial, (*account)->serial));
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
}

bool ks_vcpu_triggers_poll(struct ks_vcpu_triggers *triggers, uint64_t since_ns,
			   struct ks_trigger *out)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(triggers->tracker);

	ks_vcpu_tracker_settle(triggers->tracker);

	bool is_found = find_stall(triggers, budget, since_ns, out);

	if (budget->end_ns - budget->start_ns < STEAL_SPAN_NS / STEPS)
		return is_found;
	end_step(triggers, budget);
	if (!is_found && triggers->limits.steal_share > 0)
		is_found = find_steal(triggers, budget, since_ns, out);
	begin_step(triggers, budget);
	return is_found;
}
