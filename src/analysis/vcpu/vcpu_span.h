/* vcpu_span.h - a vCPU's time piece by piece, for timelines and traces. */
#pragma once
#include "kvm/vcpu/budget.h"

struct ks_vcpu_span {
	/* It stays in place. Its names, and whether it is left out, are final only at the end. */
	const struct ks_vcpu_account *account;
	enum ks_part part;
	uint64_t start_ns, end_ns; /* never empty */

	/* Of steal; else NULL, as they are where the culprit is unknown, or no vCPU. */
	const struct ks_host_task *culprit;
	const struct ks_vcpu_account *culprit_account;
};

/*
 * A vCPU's spans cover its wall time with no gap and no overlap, and neighbours may be of one
 * part. They come nearly in order: the last run before a switch, and a sleep, come only after the
 * wait that follows them, since the end of a halt decides what they were.
 */
struct ks_vcpu_sink {
	void (*take)(void *context, const struct ks_vcpu_span *span); /* may be NULL */
	void *context;
};
