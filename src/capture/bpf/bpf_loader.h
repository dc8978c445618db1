/*
 * bpf_loader.h - puts an embedded BPF object into the kernel, or says in one clause why not.
 *
 * For NAME.bpf.c, include "NAME.skel.h": NAME_bpf__open(), set its constants, then load and attach
 * its ->skeleton here. NAME_bpf__destroy() takes everything out of the kernel again, as does the
 * end of the process. libbpf's messages go to @notes as details, and never to the terminal.
 */
#pragma once
#include "base/error.h"
#include "base/notes.h"

struct bpf_object_skeleton;

/* Whether the running kernel is at least this release. */
bool ks_kernel_is_at_least(unsigned long major, unsigned long minor);

/* @notes may be NULL. Any thread may call these. A loaded skeleton has all its globals mapped. */
KS_MUST_CHECK int ks_bpf_load(struct bpf_object_skeleton *skeleton, struct ks_notes *notes,
			      struct ks_error *err);
/* Fills @err for any other libbpf call that has failed with @code. */
KS_MUST_CHECK int ks_bpf_explain(int code, struct ks_error *err);
/* Attaches each loaded program to what its section names. */
KS_MUST_CHECK int ks_bpf_attach(struct bpf_object_skeleton *skeleton, struct ks_notes *notes,
				struct ks_error *err);

/*
 * Runs a program of the type "tracepoint" on every hit of the tracepoint with this @id, until the
 * returned descriptor is closed. Unlike libbpf's way, it needs no mounted tracefs.
 */
KS_MUST_CHECK int ks_bpf_attach_tracepoint(int program_fd, uint64_t id, struct ks_error *err);

/* Closes the descriptors that keep programs attached, and empties the list. */
void ks_bpf_detach_all(struct ks_ints *links);

/*
 * How often the kernel has skipped a program; 0 if it does not tell. It skips one of the type
 * "tracepoint" on a CPU where a task was preempted in a map's system call, and counts that from
 * Linux 6.7 on. Linux 7 also skips a raw tracepoint's program while another thread on that CPU
 * is preempted inside it.
 */
uint64_t ks_bpf_skipped_runs(int program_fd);

/*
 * Gives @take each element of a hash map or an array, and with @empty_it removes them. The pointers
 * are valid only during that call.
 */
KS_MUST_CHECK int ks_bpf_read_map(int fd, size_t key_size, size_t value_size, bool empty_it,
				  void (*take)(void *context, const void *key, const void *value),
				  void *context, struct ks_error *err);
