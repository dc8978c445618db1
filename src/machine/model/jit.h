/*
 * jit.h - the code that JIT compilers made in the host's processes. It lies over a process's
 * mappings, and follows the process's jitdump files as the recording's time passes.
 */
#pragma once
#include "machine/model/machine.h"
#include "perfdata/format/clocks.h"
#include "symbols/jitdump.h"

/* A mapping with an offset from here on covers a range that holds no known function. */
#define KS_JIT_NO_CODE ((uint64_t)1 << 40)

struct ks_jit_log {
	struct ks_jitdump dump; /* its times are nanoseconds if @is_timed */
	struct ks_dso *dso;	/* has taken over the dump's functions */
	char *source;
	/* It has the recording's clock. Otherwise only addresses with one function get a name. */
	bool is_timed;
	const struct ks_process *writer; /* the latest process that was taken to write it */
};

/* Is told of all that JIT compilers do. Each call precedes the event that it came up with. */
struct ks_jit_watcher {
	/* @marker is the mapping of the file, which @fd reads until the call returns. */
	void (*on_log)(void *context, const struct ks_jit_log *log, int fd,
		       const struct ks_event *marker);
	/* @time_ns is 0 if unknown. The dso of @mapping is that of a log. */
	void (*on_code)(void *context, int32_t pid, uint64_t time_ns, struct ks_mapping mapping);
	void *context;
};

struct ks_jit {
	struct ks_map logs; /* by a hash of their device and inode */
	size_t log_memory;
	struct ks_time_conv time_conv;
	struct ks_jit_watcher watcher; /* all zeroes if there is none */

	/* The rest belongs to jit.c. */
	KS_VEC(struct ks_jit_process *) processes, unfinished;
	uint64_t due_ns; /* none of @unfinished has an earlier change left */
	size_t mappings; /* of all processes */
};

/* Returns machines->jit, which is created if there is none. */
struct ks_jit *ks_machines_jit(struct ks_machines *machines);
void ks_jit_free(struct ks_jit *jit);

/* Makes @process follow @log. Unless it @is_writer, it takes only the changes with its own pid. */
void ks_jit_follow(struct ks_machines *machines, struct ks_process *process,
		   const struct ks_jit_log *log, bool is_writer);

/* Keeps the warning @text, which it frees, until a sample of @process lacks a function. */
void ks_jit_defer_warning(struct ks_machines *machines, struct ks_process *process, char *text);

/* Places one function, of at most a few granules, that the recording itself has mapped. */
void ks_jit_place(struct ks_machines *machines, struct ks_process *process,
		  struct ks_mapping mapping);

/* Applies the changes of all processes up to @time_ns. Only a watcher needs that. */
void ks_jit_advance_all(struct ks_machines *machines, uint64_t time_ns);

/* Whether the memory of this path is of the kind that a JIT compiler fills, and often maps anew. */
bool ks_jit_is_scratch(const char *path);

/* ---- The rest needs process->jit to be set. ---- */

/* Returns the function at @address, and otherwise @below, which is the mapping there or NULL. */
const struct ks_mapping *ks_jit_find(struct ks_machines *machines, struct ks_process *process,
				     uint64_t time_ns, uint64_t address,
				     const struct ks_mapping *below);

bool ks_jit_overlaps(const struct ks_process *process, uint64_t start, uint64_t end);

/* Call this for each new mapping. A file replaces the functions that it overlaps. */
void ks_jit_apply_mapping(struct ks_machines *machines, struct ks_process *process,
			  uint64_t time_ns, const struct ks_mapping *mapping);

/* Copies the code that @parent has at @time_ns, as fork(2) does. */
void ks_jit_inherit(struct ks_machines *machines, struct ks_process *child,
		    struct ks_process *parent, uint64_t time_ns);

/* Drops the code and the logs of @process, and clears process->jit. */
void ks_jit_forget(struct ks_machines *machines, struct ks_process *process);
