/* guest_captures.h - what the BPF program took at each sample, and which sample that was. */
#pragma once
#include "capture/guests/guest_bpf.h"
#include "capture/guests/guest_samples.h"
#include "capture/record/recorder.h"

struct ks_guest_captures;

/* Attaches @bpf to the recorder's events, where it stays until they are closed. */
KS_MUST_CHECK int ks_guest_captures_open(struct ks_guest_bpf *bpf, struct ks_recorder *recorder,
					 struct ks_guest_captures **out, struct ks_error *err);
void ks_guest_captures_free(struct ks_guest_captures *captures);
KS_DEFINE_AUTO(ks_guest_captures)

/* Call this in each round, after the samples' rings were emptied. */
void ks_guest_captures_collect(struct ks_guest_captures *captures);

/*
 * Finds the capture of a sample of the guest @kvm. Ask in time order. The pieces of @out are
 * borrowed until the next collection.
 */
bool ks_guest_captures_take(struct ks_guest_captures *captures, const struct ks_event *sample,
			    uint64_t kvm, struct ks_snapshot *out);

/* Whether some captures did not fit in their ring. */
bool ks_guest_captures_overflowed(const struct ks_guest_captures *captures);
