/* exit_cost.h - what one vCPU's exits cost it beyond those that any running guest has. */
#pragma once
#include "analysis/exits/exit_loads.h"
#include "analysis/why/case.h"

/* The device or reason behind most of that time. */
struct ks_exit_source {
	const char *name; /* for use in a sentence: "the HPET", "cpuid"; NULL if none is known */
	bool is_device;
	struct ks_exit_sum sum; /* the time is 0 if it is unknown */
};

struct ks_exit_cost {
	uint64_t time_ns;
	struct ks_exit_source source;
};

struct ks_exit_cost ks_exit_cost_of_load(struct ks_case *c, const struct ks_exit_load *load,
					 uint64_t wall_ns);

/* Returns NULL if the exits of @vcpu were not measured. */
const struct ks_exit_load *ks_case_exit_load(const struct ks_case *c,
					     const struct ks_vcpu_account *vcpu);

/* These list the loads of the case's VM. They return NULL after the last. */
const struct ks_exit_load *ks_case_first_load(const struct ks_case *c);
const struct ks_exit_load *ks_case_next_load(const struct ks_case *c,
					     const struct ks_exit_load *load);

bool ks_exit_source_is_balloon(const struct ks_exit_source *source);

/* The exits that neither page faults nor a balloon can have caused, such as those for the HPET. */
struct ks_exit_cost ks_exit_cost_beside_memory(struct ks_case *c, const struct ks_exit_load *load);

/* An estimate from a budget, which has only the number of exits and their busiest device. */
struct ks_exit_cost ks_exit_cost_of_account(struct ks_case *c, const struct ks_vcpu_account *vcpu);
