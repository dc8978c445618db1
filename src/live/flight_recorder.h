/*
 * flight_recorder.h - keeps a recorder's last seconds in memory, and says when to write them out.
 *
 * After each of the recorder's rounds, call ks_flight_work(). If ks_flight_is_due() then says so,
 * call ks_flight_seal(), ks_flight_dump() and ks_flight_resume().
 */
#pragma once
#include "analysis/vcpu/vcpu_triggers.h"
#include "capture/record/recorder.h"

struct ks_flight_options {
	uint64_t keep_ns;   /* how far back a dump reaches at least; 0 leaves that to @max_bytes */
	uint64_t max_bytes; /* of memory for the records */
	uint64_t after_ns;  /* how long a dump goes on after its trigger */
	uint64_t pause_ns;  /* a dump for one of @limits comes no sooner after the one before */
	struct ks_trigger_limits limits;
};

struct ks_flight;

/* Becomes the sink of @recorder, which has not started yet, and which must outlive *out. */
KS_MUST_CHECK int ks_flight_new(struct ks_recorder *recorder, struct ks_flight_options options,
				struct ks_flight **out, struct ks_error *err);
void ks_flight_free(struct ks_flight *flight);
KS_DEFINE_AUTO(ks_flight)

/* Looks for a trigger. ks_flight_work() does that, and also moves the window on. */
void ks_flight_watch(struct ks_flight *flight);
KS_MUST_CHECK int ks_flight_work(struct ks_flight *flight, struct ks_error *err);

/* These ask for a dump, whatever the pause. @reason is a static string, for the user. */
void ks_flight_request(struct ks_flight *flight, const char *reason);
void ks_flight_signal(struct ks_flight *flight);

/* Whether a dump is yet to be written. The next two need one. */
bool ks_flight_is_armed(const struct ks_flight *flight);
/* Returns "stall", "steal" or "signal", or NULL after ks_flight_request(). */
const char *ks_flight_trigger_name(const struct ks_flight *flight);
/* Says what the sealed dump is for: what happened, to which vCPU and when. The caller frees it. */
char *ks_flight_reason(const struct ks_flight *flight);

bool ks_flight_is_due(const struct ks_flight *flight);

/*
 * Ends the window at the present. Unless the recorder has finished, this takes more rounds, to
 * get the names of the last samples. A failure is the recorder's, which can then only be freed.
 */
KS_MUST_CHECK int ks_flight_seal(struct ks_flight *flight, bool has_finished, struct ks_error *err);

/* Writes the sealed window to @sink, and frees that. The flight goes on even if this fails. */
KS_MUST_CHECK int ks_flight_dump(struct ks_flight *flight, struct ks_sink sink, uint64_t *bytes,
				 struct ks_error *err);

/* Forgets the trigger, whether its dump was written or not, and begins the pause. */
void ks_flight_resume(struct ks_flight *flight);
