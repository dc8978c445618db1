/*
 * join_survey.h - a first pass over a host's and a guest's recording, which finds what ties them
 * together: the threads of the vCPUs, and the clocks.
 */
#pragma once
#include "analysis/inject/join_clock.h"
#include "machine/session.h"

struct ks_join_options {
	const char *host_path, *guest_path;
	int32_t pid; /* of the VMM */
	bool has_offset;
	uint64_t offset; /* the guest's clock is the host's, times @scale, plus this */
	double scale;
	bool with_samples;
};

struct ks_join_vcpu {
	int32_t id, tid;
	int32_t host_cpu; /* where it ran last; -1 if unknown */
};

struct ks_join_survey {
	KS_VEC(struct ks_join_vcpu) vcpus; /* by rising id */
	bool cpus_are_ranks;		   /* the guest's CPU n is vcpus[n], whatever its id */
	struct ks_map id_cpus;		   /* the guest's CPU of each of its event ids */
	struct ks_join_clock clock;
	uint32_t boot; /* with @start_time_ns: the VM's identity */
	uint64_t start_time_ns;
	struct ks_arena arena;
};

KS_MUST_CHECK int ks_join_survey_take(struct ks_join_survey *survey,
				      const struct ks_join_options *options, struct ks_notes *notes,
				      struct ks_error *err);
void ks_join_survey_fini(struct ks_join_survey *survey);

/* Returns the vCPU on which the guest's @ev happened, or NULL. */
struct ks_join_vcpu *ks_join_vcpu_of(const struct ks_join_survey *survey,
				     const struct ks_event *ev);
