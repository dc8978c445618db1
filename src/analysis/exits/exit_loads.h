/* exit_loads.h - what its exits cost each vCPU, by reason and by access: the evidence of `why`. */
#pragma once
#include "analysis/exits/exit_table.h"

/* No real guest has more exit reasons than this. Any further ones are left out. */
#define KS_MAX_LOAD_REASONS 128

struct ks_exit_sum {
	uint64_t count;
	uint64_t time_ns; /* without any wait for a CPU that is known */
};

struct ks_access_sum {
	struct ks_access access;
	struct ks_exit_sum sum;
};

struct ks_exit_reason {
	uint64_t key;
	const char *name;
	bool is_halt;
	bool is_routine; /* of interrupts, timers or the interrupt controller */
};

/* Whether the reason @name is that of second-level page faults, on any architecture. */
bool ks_exit_reason_is_fault(const char *name);

struct ks_exit_load {
	struct ks_exit_owner owner;
	int32_t tid;		   /* -1 if unknown */
	uint64_t start_ns, end_ns; /* of the time in which it was seen */

	KS_VEC(struct ks_exit_sum) by_reason; /* in the order of the loads' @reasons */
	struct ks_map by_access;	      /* of struct ks_access_sum */
	struct ks_exit_load *next_of_pid;
};

/* Set @kind, which must be "vmexit", and @names, and leave the rest zeroes. */
struct ks_exit_loads {
	const struct ks_kvm_kind *kind;
	const struct ks_key_names *names; /* may be NULL */
	KS_VEC(struct ks_exit_load *) list;
	KS_VEC(struct ks_exit_reason) reasons;
	struct ks_map by_pid; /* the first of each chain */
	struct ks_arena arena;
};

void ks_exit_loads_fini(struct ks_exit_loads *loads);

/* Copies the VM's name. A load never moves. */
struct ks_exit_load *ks_exit_loads_add(struct ks_exit_loads *loads, struct ks_exit_owner owner,
				       int32_t tid);

/* Returns 1 plus the index of the reason @key, which is added if it is new and there is room. */
uint32_t ks_exit_loads_number(struct ks_exit_loads *loads, uint64_t key);

void ks_exit_load_add_access(struct ks_exit_loads *loads, struct ks_exit_load *load,
			     struct ks_access access, struct ks_exit_sum sum);

/* @number is that of ks_exit_loads_number(). */
static inline void ks_exit_load_add(struct ks_exit_load *load, uint32_t number,
				    struct ks_exit_sum sum)
{
	while (KS_UNLIKELY(load->by_reason.len < number)) {
		if (number > KS_MAX_LOAD_REASONS)
			return;
		KS_VEC_ADD(&load->by_reason);
	}
	load->by_reason.items[number - 1].count += sum.count;
	load->by_reason.items[number - 1].time_ns += sum.time_ns;
}

/* Adds the vCPUs of a live table, which covers @duration_ns. */
void ks_exit_loads_add_table(struct ks_exit_loads *loads, const struct ks_exit_table *table,
			     uint64_t duration_ns);
