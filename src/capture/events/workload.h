/* workload.h - the command that a user gives us to run. All zeroes means that there is none. */
#pragma once
#include "base/error.h"
#include "base/notes.h"

struct ks_workload {
	int32_t pid;
	const char *program;
	int socket; /* to the child, until it runs its program */
	uint64_t start_ns;
	uint64_t alive_ns; /* when it was last seen to run */
	bool ended;
	bool could_not_run;  /* its status is a shell's for a program that cannot be run */
	bool failed_at_once; /* it ended with an error too soon to have done its work */
	int status;	     /* as from waitpid() */
};

/*
 * Forks a child that waits, so that events can be opened on it first. With @spare_stdout its
 * output goes to standard error, clear of a piped recording.
 */
KS_MUST_CHECK int ks_workload_prepare(struct ks_workload *workload, const char *const *argv,
				      bool spare_stdout, struct ks_error *err);

/*
 * Fails if the program is certain not to start. Call it before an earlier output is moved. Rarer
 * causes, such as a missing interpreter, are found only by ks_workload_start().
 */
KS_MUST_CHECK int ks_workload_check(const struct ks_workload *workload, struct ks_error *err);

/* Lets the child exec its program, unless it has done so, and fails if it cannot. */
KS_MUST_CHECK int ks_workload_start(struct ks_workload *workload, struct ks_error *err);

/* Checks without waiting. Returns false if there is no workload. */
bool ks_workload_has_ended(struct ks_workload *workload);

/* Warns if the command has ended with a failure. */
void ks_workload_note_failure(const struct ks_workload *workload, struct ks_notes *notes);

/* Sends SIGTERM to a command that still runs, and waits up to a second for its end. */
void ks_workload_fini(struct ks_workload *workload);
