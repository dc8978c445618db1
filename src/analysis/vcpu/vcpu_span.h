/* vcpu_span.h - a vCPU's time as a stream of spans, for timelines and traces. */
#pragma once
#include "kvm/vcpu/budget.h"

struct ks_vcpu_span {
	/* The account never moves. Its names and @left_out are final only at the end. */
	const struct ks_vcpu_account *account;
	enum ks_part part;
	uint64_t start_ns, end_ns; /* never empty */
	bool waits_for_memory;	   /* only a blocked span can */

	/* Only steal with a known culprit has these, and only a vCPU has an account. */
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
	bool takes_threads; /* it also gets the spans of the threads that are no vCPUs */
};
