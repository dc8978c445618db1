/*
 * tenants.h - keeps other tenants out of an export. An export of some VMs is passed on to their
 * owners, so it holds the name and the id of a task only if that is theirs or the host's own.
 *
 * A task is not the host's own just because no VM is known for it: a VMM can end before the
 * recorder has looked at it. The recording has to show that it is, or the task stays nameless.
 */
#pragma once
#include "analysis/vcpu/task_history.h"
#include "analysis/vcpu/vcpu_tracker.h"

/* This task replaces all that are known to be neither a VM's nor the host's own. */
#define KS_ANOTHER_PROCESS                                                                         \
	((const struct ks_host_task){ .pid = -3, .tid = -3, .comm = "another process" })

/* The chosen VMs are those with an account that is not left out. */
struct ks_tenants {
	const struct ks_machines *machines;
	const struct ks_task_history *history;
	struct ks_map chosen_vms, chosen_pids;
	struct ks_map other_names; /* hashes of the other VMs' names, and of their VMMs' */
	bool knows_all_vmms;	   /* a process that lasted, and is no known VMM, had no VM */
};

/* @session and @tracker must outlive @tenants, which goes by the events that they have seen. */
void ks_tenants_init(struct ks_tenants *tenants, const struct ks_session *session,
		     struct ks_vcpu_tracker *tracker);
void ks_tenants_fini(struct ks_tenants *tenants);

/* Returns what an export shows in place of @task, or NULL if it may name @task. */
const struct ks_host_task *ks_tenants_stand_in(const struct ks_tenants *tenants,
					       const struct ks_host_task *task);

/* Merges the culprits and wakers in the budget of the finished @tracker into their stand-ins. */
void ks_hide_other_tenants(const struct ks_session *session, struct ks_vcpu_tracker *tracker);
