#include "analysis/vcpu/vcpu_triggers.h"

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
	struct stretch too_long; /* not among the findings yet; or zeroes */
	uint64_t reported_ns;	 /* the end of the last stall that was reported */
	uint64_t steal_ns[STEPS];
	bool has_run; /* a vCPU that its guest has not started is not stalled */
};

struct finding {
	const struct ks_vcpu_account *account;
	struct stretch span;
	uint64_t lost_ns;
	bool is_new;
};

struct ks_vcpu_triggers {
	struct ks_trigger_limits limits;
	struct ks_filter no_filter;
	struct ks_vcpu_tracker *tracker;
	struct ks_map by_serial;
	KS_VEC(struct finding) stalls; /* since the last poll */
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

static void add_stalled_time(struct watched_vcpu *vcpu, struct stretch more)
{
	if (touches(vcpu->stall, more)) {
		more = joined(vcpu->stall, more);
	} else if (vcpu->stall.to_ns > vcpu->earlier.to_ns) {
		vcpu->earlier = vcpu->stall;
	}
	vcpu->stall = touches(vcpu->earlier, more) ? joined(vcpu->earlier, more) : more;
}

static void file_stall(struct ks_vcpu_triggers *triggers, const struct ks_vcpu_account *account,
		       struct watched_vcpu *vcpu)
{
	struct stretch span = vcpu->too_long;

	if (span.to_ns)
		KS_VEC_PUSH(&triggers->stalls,
			    (struct finding){ account, span, span.to_ns - span.from_ns,
					      .is_new = span.from_ns >= vcpu->reported_ns });
	vcpu->too_long = (struct stretch){ 0 };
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

	if (span->part == KS_PART_GUEST || span->part == KS_PART_POLL ||
	    span->part == KS_PART_IDLE) {
		vcpu->has_run = true;
		return;
	}
	if (!vcpu->has_run || span->part == KS_PART_UNKNOWN)
		return;
	add_stalled_time(vcpu, (struct stretch){ span->start_ns, span->end_ns });
	if (vcpu->stall.to_ns - vcpu->stall.from_ns < triggers->limits.stall_ns)
		return;
	if (!touches(vcpu->too_long, vcpu->stall))
		file_stall(triggers, span->account, vcpu);
	vcpu->too_long = vcpu->stall;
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
	free(triggers->stalls.items);
	ks_vcpu_tracker_free(triggers->tracker);
	free(triggers);
}

static void report(const struct finding *finding, enum ks_trigger_kind kind, bool may_fire,
		   ks_trigger_fn *take, void *context)
{
	const struct ks_vcpu_account *account = finding->account;

	if (!account->left_out)
		take(context,
		     &(struct ks_trigger){ .kind = (uint8_t)kind,
					   .vm_pid = account->vm_pid,
					   .tid = account->tid,
					   .vcpu = account->vcpu,
					   .start_ns = finding->span.from_ns,
					   .end_ns = finding->span.to_ns,
					   .lost_ns = finding->lost_ns,
					   .vm = account->vm },
		     may_fire);
}

KS_DEFINE_ORDER(by_start, struct finding, span.from_ns)
KS_DEFINE_ORDER(by_loss, struct finding, lost_ns)

/* Brings the budget and the list of stalls up to the latest sample. */
static struct ks_budget *settle(struct ks_vcpu_triggers *triggers)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(triggers->tracker);

	ks_vcpu_tracker_settle(triggers->tracker);
	KS_VEC_FOR_EACH(account, &budget->accounts)
		file_stall(triggers, *account, watched(triggers, *account));
	KS_VEC_SORT(&triggers->stalls, by_start);
	return budget;
}

uint64_t ks_vcpu_triggers_peek(struct ks_vcpu_triggers *triggers, ks_trigger_fn *take,
			       void *context)
{
	const struct ks_budget *budget = settle(triggers);

	KS_VEC_FOR_EACH(stall, &triggers->stalls)
		report(stall, KS_TRIGGER_STALL, false, take, context);
	return budget->end_ns;
}

static void report_stalls(struct ks_vcpu_triggers *triggers, uint64_t since_ns, ks_trigger_fn *take,
			  void *context)
{
	KS_VEC_FOR_EACH(stall, &triggers->stalls) {
		struct watched_vcpu *vcpu = watched(triggers, stall->account);

		report(stall, KS_TRIGGER_STALL, stall->is_new && stall->span.to_ns > since_ns, take,
		       context);
		vcpu->reported_ns = KS_MAX(vcpu->reported_ns, stall->span.to_ns);
	}
	triggers->stalls.len = 0;
}

static void end_step(struct ks_vcpu_triggers *triggers, const struct ks_budget *budget)
{
	size_t step = triggers->step_count++ % STEPS;

	triggers->step_start_ns[step] = budget->start_ns;
	KS_VEC_FOR_EACH(account, &budget->accounts)
		watched(triggers, *account)->steal_ns[step] =
			(*account)->counts.part_ns[KS_PART_STEAL];
}

static void report_steal(struct ks_vcpu_triggers *triggers, const struct ks_budget *budget,
			 uint64_t since_ns, ks_trigger_fn *take, void *context)
{
	KS_VEC(struct finding) victims = { 0 };
	uint64_t first = triggers->step_count, from_ns = budget->end_ns;

	while (first && budget->end_ns - from_ns < STEAL_SPAN_NS)
		from_ns = triggers->step_start_ns[--first % STEPS];

	uint64_t span_ns = budget->end_ns - from_ns;

	if (span_ns < STEAL_SPAN_NS || from_ns < since_ns)
		return;
	KS_VEC_FOR_EACH(account, &budget->accounts) {
		const struct watched_vcpu *vcpu = watched(triggers, *account);
		uint64_t steal_ns = 0;

		for (uint64_t step = first; step < triggers->step_count; step++)
			steal_ns += vcpu->steal_ns[step % STEPS];
		if ((double)steal_ns >= triggers->limits.steal_share * (double)span_ns)
			KS_VEC_PUSH(&victims,
				    (struct finding){ *account,
						      { from_ns, budget->end_ns },
						      .lost_ns = KS_MIN(steal_ns, span_ns) });
	}
	KS_VEC_SORT(&victims, by_loss);
	while (victims.len)
		report(&victims.items[--victims.len], KS_TRIGGER_STEAL, true, take, context);
	free(victims.items);
}

static void begin_step(struct ks_vcpu_triggers *triggers, struct ks_budget *budget)
{
	KS_VEC_FOR_EACH(account, &budget->accounts)
		if ((*account)->ended)
			free(ks_map_remove(&triggers->by_serial, (*account)->serial));
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
}

void ks_vcpu_triggers_poll(struct ks_vcpu_triggers *triggers, uint64_t since_ns,
			   ks_trigger_fn *take, void *context)
{
	struct ks_budget *budget = settle(triggers);

	report_stalls(triggers, since_ns, take, context);
	if (budget->end_ns - budget->start_ns < STEAL_SPAN_NS / STEPS)
		return;
	end_step(triggers, budget);
	if (triggers->limits.steal_share > 0)
		report_steal(triggers, budget, since_ns, take, context);
	begin_step(triggers, budget);
}
