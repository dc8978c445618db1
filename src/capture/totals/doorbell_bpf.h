/* doorbell_bpf.h - counts doorbells, the threads that they wake, and MSIs, in the kernel. */
#pragma once
#include "base/error.h"
#include "base/notes.h"
#include "kvm/arch/access.h"

struct ks_doorbell_bpf;

/* What one thread has done a number of times. */
struct ks_doorbell_total {
	int32_t pid, tid;
	uint64_t count;
	struct ks_access access; /* with KS_SPACE_NONE it raised MSIs */
	bool is_fast;
	int32_t woken_tid; /* if this is not 0, it counts the accesses that woke that thread */
	char woken_comm[16];
};

struct ks_doorbell_totals {
	struct ks_doorbell_total *items;
	size_t len, cap;
};

static inline void ks_doorbell_totals_fini(struct ks_doorbell_totals *totals)
{
	free(totals->items);
}

/* On failure, @err says in one clause why BPF is unusable. */
KS_MUST_CHECK int ks_doorbell_bpf_open(struct ks_notes *notes, struct ks_doorbell_bpf **out,
				       struct ks_error *err);
void ks_doorbell_bpf_free(struct ks_doorbell_bpf *bpf);
KS_DEFINE_AUTO(ks_doorbell_bpf)

/* Fills the empty @out with what was counted since the last call. */
KS_MUST_CHECK int ks_doorbell_bpf_take(struct ks_doorbell_bpf *bpf, struct ks_doorbell_totals *out,
				       struct ks_error *err);

/* The events so far that found no room. */
uint64_t ks_doorbell_bpf_lost_events(const struct ks_doorbell_bpf *bpf);
