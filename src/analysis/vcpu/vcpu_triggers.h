/* vcpu_triggers.h - watches a live session's vCPUs for a stall, and for too much steal. */
#pragma once
#include "machine/session.h"
#include "perfdata/chunks/trigger_chunks.h"

/* A limit of 0 is not watched. */
struct ks_trigger_limits {
	/* A stall is a stretch in which a vCPU neither runs its guest nor is idle. */
	uint64_t stall_ns;
	double steal_share; /* of one vCPU's time, within a second */
};

static inline bool ks_trigger_limits_are_set(struct ks_trigger_limits limits)
{
	return limits.stall_ns || limits.steal_share > 0;
}

/* @trigger is borrowed for the call. With @may_fire it is a reason for a dump. */
typedef void ks_trigger_fn(void *context, const struct ks_trigger *trigger, bool may_fire);

struct ks_vcpu_triggers;

/* Adds an observer to @session, which must have the vCPUs' events and must outlive *out. */
KS_MUST_CHECK int ks_vcpu_triggers_new(struct ks_session *session, struct ks_trigger_limits limits,
				       struct ks_vcpu_triggers **out, struct ks_error *err);
void ks_vcpu_triggers_free(struct ks_vcpu_triggers *triggers);

/*
 * Call this after each round. It gives @take what has passed a limit since the last call: first the
 * stalls, the earliest first, and then the steal, the worst first. A stall comes again, whole, each
 * time that it has grown. It may fire only the first time, and unless it was over by @since_ns.
 */
void ks_vcpu_triggers_poll(struct ks_vcpu_triggers *triggers, uint64_t since_ns,
			   ks_trigger_fn *take, void *context);

/*
 * Gives @take the stalls that the next poll will give again, of which none may fire. Returns the
 * time up to which the vCPUs are known.
 */
uint64_t ks_vcpu_triggers_peek(struct ks_vcpu_triggers *triggers, ks_trigger_fn *take,
			       void *context);
