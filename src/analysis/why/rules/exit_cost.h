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

/* An estimate from a budget, which has only the number of exits and their busiest device. */
struct ks_exit_cost ks_exit_cost_of_account(struct ks_case *c, const struct ks_vcpu_account *vcpu);
