/* exit_bpf.h - the running host's exits, summed in the kernel by exits.bpf.c. */
#pragma once
#include "base/notes.h"
#include "capture/totals/exit_batch.h"

/* How far the middle of a bucket can be from a duration in it. */
#define KS_EXIT_BPF_ERROR_PERCENT 6.25

struct ks_exit_bpf;

/* Starts summing. A failure says in one clause why BPF cannot be used. */
KS_MUST_CHECK int ks_exit_bpf_open(const struct ks_exit_request *request, struct ks_notes *notes,
				   struct ks_exit_bpf **out, struct ks_error *err);
void ks_exit_bpf_free(struct ks_exit_bpf *bpf);
KS_DEFINE_AUTO(ks_exit_bpf)

/* Whether a batch should be taken soon, before the map is full. It makes no system call. */
bool ks_exit_bpf_is_filling(const struct ks_exit_bpf *bpf);

/* Fills @out, which must be empty. It waits for an RCU grace period. */
KS_MUST_CHECK int ks_exit_bpf_take(struct ks_exit_bpf *bpf, struct ks_exit_batch *out,
				   struct ks_error *err);
