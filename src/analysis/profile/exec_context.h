/* exec_context.h - numbers the distinct contexts (event, task, VM, mode) of a profile's samples. */
#pragma once
#include "machine/model/filter.h"
#include "machine/sweep.h"

/* What a profile tells apart, beside event, mode and VM. Fewer bits make fewer entries. */
enum ks_detail {
	KS_BY_TID = 1 << 0,
	KS_BY_COMM = 1 << 1,
	KS_BY_VCPU = 1 << 2,
	KS_BY_CPU = 1 << 3,
	KS_BY_GUEST_TASK = 1 << 4,
	KS_BY_PLACE = 1 << 5,
	KS_BY_STACK = 1 << 6,
	/* Merges all processes, and so all VMs. A context keeps those of its first sample. */
	KS_POOL_PROCESSES = 1 << 7,
	KS_POOL_OUTSIDE_VMS = 1 << 8, /* merges all processes that run no VM */
	KS_WITH_CYCLE_RATE = 1 << 9,  /* with KS_BY_STACK; see ks_profile_cycle_khz() */
	KS_BY_GUEST_CGROUP = 1 << 10,
};

/* Members that are unknown or not asked for are NULL or -1. It is hashed, so it has no padding. */
struct ks_exec_context {
	const struct ks_attr *attr;
	const struct ks_process *process; /* on the host */
	const struct ks_machine *guest;	  /* whose code ran; NULL for the host's */
	const char *comm, *guest_comm, *guest_cgroup;
	int32_t tid, vcpu, cpu, guest_pid;
	enum ks_mode mode;
	uint32_t number; /* counts a profile's contexts from 0 */
};

/* Returns the VM whose guest or VMM ran in @ctx, or NULL. */
static inline const struct ks_machine *ks_exec_context_vm(const struct ks_exec_context *ctx)
{
	return ctx->guest ?: ctx->process->vm;
}

/* Set the first three members and @generation, and leave the rest zeroes. */
struct ks_exec_contexts {
	struct ks_machines *machines;
	const struct ks_filter *filter;
	unsigned int details;

	uint64_t generation;  /* the owner raises it when a thread or VM may have changed */
	uint64_t discoveries; /* machines->discoveries at the last lookup */
	KS_VEC(const struct ks_exec_context *) list;
	struct ks_interner keys;
	struct ks_map cache;
	struct ks_arena arena, cache_arena;
};

/* Leaves an empty set. */
void ks_exec_contexts_fini(struct ks_exec_contexts *contexts);

/* Marks the processes, VMs and names that the contexts point to. */
void ks_exec_contexts_keep(struct ks_exec_contexts *contexts, struct ks_sweep *sweep);

/* Returns NULL if the filter rejects the sample's thread, guest task or mode. */
const struct ks_exec_context *ks_exec_context_of(struct ks_exec_contexts *contexts,
						 const struct ks_event *sample,
						 const struct ks_origin *origin);
