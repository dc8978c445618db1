/*
 * python_log.h - puts the Python frames of a guest's samples into their stacks.
 *
 * Each script becomes a numbered file with functions of its own, and is mapped at addresses that no
 * process can have. A reader thus names a Python frame as it does any other.
 */
#pragma once
#include "base/interner.h"
#include "capture/guests/guest_bpf.h"
#include "capture/guests/task_log.h"

/* It serves one boot in one recording. All zeroes is a new one. */
struct ks_python_log {
	struct ks_map programs; /* whether each file is an interpreter, by its number */
	struct ks_map told;	/* the spaces that BPF was told of in this round, by number */

	struct ks_interner paths, functions;
	KS_VEC(uint32_t) function_counts; /* for each path */
	KS_VEC(uint32_t) function_slots;  /* for each function, its place among its script's */
	struct ks_map mapped;		  /* the pairs of a space and a script that were written */
	uint32_t first_script;		  /* the number of the first of @paths */
	size_t text_bytes;
	struct ks_buf text;
};

/* The log can be used again, and then gives its scripts new numbers. */
void ks_python_log_fini(struct ks_python_log *log);

void ks_python_log_begin_round(struct ks_python_log *log);

/* One sample, whose native frames @tasks has logged. */
struct ks_python_sample {
	struct ks_task_log *tasks;
	struct ks_guest_bpf *bpf;
	uint64_t kvm, time_ns;
	const struct ks_snapshot *snapshot;
};

/*
 * Inserts Python frames as the callers of the evaluator's frames, after which @stack's other arrays
 * no longer match its addresses. If the process runs CPython and has none, BPF is told of it.
 */
void ks_python_log_splice(struct ks_python_log *log, const struct ks_python_sample *sample,
			  struct ks_guest_stack *stack);
