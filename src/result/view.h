/*
 * view.h - results on demand. A front end that lets people move about, from all VMs to one VM to
 * one vCPU, asks a view for the result of each scope.
 */
#pragma once
#include "result/result.h"

enum ks_level {
	KS_LEVEL_VMS,	    /* a row for each VM, with a column "vm_pid" */
	KS_LEVEL_VCPUS,	    /* a row for each vCPU, with the columns "vm_pid" and "vcpu" */
	KS_LEVEL_ROWS,	    /* the view's own rows: functions, exits, culprits */
	KS_LEVEL_PROCESSES, /* a row for each guest process, with "vm_pid" and "guest_pid" */
};

/* Whatever the level, only this VM and this vCPU count. */
struct ks_scope {
	enum ks_level level;
	int32_t vm_pid, vcpu; /* -1: all */
	/* Only for a view that has processes. A @guest_pid of -1 stands for no known process. */
	bool is_one_process;
	int32_t guest_pid;
};

#define KS_VM_SCOPE(at_level, pid) ((struct ks_scope){ at_level, pid, .vcpu = -1 })
#define KS_WHOLE_SCOPE(at_level) KS_VM_SCOPE(at_level, -1)

static inline bool ks_scope_takes(const struct ks_scope *scope, int32_t vm_pid, int32_t vcpu)
{
	return (scope->vm_pid < 0 || scope->vm_pid == vm_pid) &&
	       (scope->vcpu < 0 || scope->vcpu == vcpu);
}

struct ks_view {
	const char *title;	   /* the command: "stat live" */
	enum ks_level first_level; /* what is shown at the start, for all VMs */

	/*
	 * Returns a result that the caller owns. Its tables are shown one at a time, each under the
	 * heading and facts of its section. The call has no side effect: a live view answers from
	 * its last finished interval, however often it is asked.
	 */
	struct ks_result *(*result)(void *context, const struct ks_scope *scope);
	void *context;

	bool has_processes; /* without this, it is never asked for KS_LEVEL_PROCESSES */
	bool has_only_rows;
	bool is_snapshot; /* it has one result, for which it is asked once */
};
