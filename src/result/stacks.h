/*
 * stacks.h - one event's samples as named call stacks: what every picture of a profile is made
 * from. It owns its strings, so it outlives its recording. All strings are untrusted.
 */
#pragma once
#include "base/interner.h"

/* This frame stands in for the callers that a truncated stack lacks. */
#define KS_CUT_FRAME "[cut]"

enum ks_side {
	KS_SIDE_NONE, /* no code: a VM, a task or a mark; or code of an unknown mode */
	KS_SIDE_HOST_KERNEL,
	KS_SIDE_HOST_USER,
	KS_SIDE_GUEST_KERNEL,
	KS_SIDE_GUEST_USER,
	KS_SIDE_COUNT,
};

/* Returns "host-kernel" and so on, the names that reports use for a mode. */
const char *ks_side_name(enum ks_side side);

struct ks_stack_function {
	const char *name; /* for code with no name, its file and offset, or its address */
	const char *file; /* "" if unknown */
	enum ks_side side;
};

/* The VM, vCPU and task that ran. What is unknown, or does not apply, is NULL or -1. */
struct ks_stack_task {
	const char *vm, *vm_label; /* the label tells it from VMs of the same name */
	const char *comm, *guest_comm;
	int32_t vm_pid, vcpu, guest_pid;
};

struct ks_stack {
	struct ks_stack_task runner;
	const uint32_t *functions; /* indices, leaf first */
	size_t depth;
	uint64_t samples, period;
};

struct ks_stacks {
	const char *event;
	bool period_is_ns;
	bool is_off_cpu; /* the period is time asleep, and samples differ in how much they stand for
			  */
	uint64_t cycle_khz;   /* if the period is in cycles, and their rate is known; else 0 */
	uint64_t start_ns;    /* since 1970; 0 if unknown */
	uint64_t duration_ns; /* 0 if unknown */
	uint64_t samples;
	uint64_t weight;     /* see ks_stack_weight() */
	uint64_t cut_weight; /* of the stacks that lack their outermost frames, and are marked so */
	KS_VEC(struct ks_stack_function) functions;
	KS_VEC(struct ks_stack) list; /* in the order of their first samples */

	struct ks_interner strings, function_keys, stack_keys;
};

struct ks_stacks *ks_stacks_new(const char *event);
void ks_stacks_free(struct ks_stacks *stacks);
KS_DEFINE_AUTO(ks_stacks)

/* Returns how wide a picture draws @stack: its samples or, off the CPU, its microseconds. */
static inline uint64_t ks_stack_weight(const struct ks_stacks *stacks, const struct ks_stack *stack)
{
	return stacks->is_off_cpu ? stack->period / 1000 : stack->samples;
}

static inline const char *ks_stacks_unit(const struct ks_stacks *stacks)
{
	return stacks->is_off_cpu ? "microseconds" : "samples";
}

/* Describes the share of truncated stacks, or returns NULL if none is. The caller frees it. */
char *ks_stacks_describe_cuts(const struct ks_stacks *stacks);

/* These two copy their argument, or merge it with an equal one, and return its index. */
uint32_t ks_stacks_function(struct ks_stacks *stacks, struct ks_stack_function function);
uint32_t ks_stacks_add(struct ks_stacks *stacks, const struct ks_stack *stack);
