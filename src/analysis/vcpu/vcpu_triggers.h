/* vcpu_triggers.h - watches a live session's vCPUs for a stall, and for too much steal. */
#pragma once
#include "machine/session.h"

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

struct ks_trigger {
	const char *kind; /* "stall" or "steal" */
	char *text;	  /* says what happened, to which vCPU; the receiver frees it */
};

struct ks_vcpu_triggers;

/* Adds an observer to @session, which must have the vCPUs' events and must outlive *out. */
KS_MUST_CHECK int ks_vcpu_triggers_new(struct ks_session *session, struct ks_trigger_limits limits,
				       struct ks_vcpu_triggers **out, struct ks_error *err);
void ks_vcpu_triggers_free(struct ks_vcpu_triggers *triggers);

/*
 * Call this after each round. Returns whether a limit was passed since the last call, by something
 * that was not over by @since_ns. A stall counts once, as soon as it has lasted long enough.
 */
bool ks_vcpu_triggers_poll(struct ks_vcpu_triggers *triggers, uint64_t since_ns,
			   struct ks_trigger *out);
