/* guest_samples.h - finds the samples of guests among a round's records, and gives them stacks. */
#pragma once
#include "guest/unwind/unwind.h"
#include "kvm/exits/binding.h"

/* A sample, or an exit, that shows an address of a guest. */
struct ks_guest_sample {
	uint64_t time_ns, gva;
	int32_t vmm_pid;
	struct ks_span record;	      /* empty for an exit */
	size_t chain_at, chain_bytes; /* of its new call chain, if it has one */
};

/* To make one, set @attrs and @exit_ip and zero the rest. */
struct ks_guest_samples {
	const struct ks_attrs *attrs;
	struct ks_exit_ip exit_ip;

	KS_VEC(struct ks_guest_sample) list;
	struct ks_buf chains, spare;
};

void ks_guest_samples_fini(struct ks_guest_samples *samples);

/* Whether this event's samples can show a guest. */
bool ks_event_samples_guests(const struct ks_attr *attr);

/* Replaces the list by the samples and exits of @records, to which it then points. */
void ks_guest_samples_find(struct ks_guest_samples *samples, const struct ks_buf *records);

bool ks_guest_samples_decode(const struct ks_guest_samples *samples, struct ks_span record,
			     struct ks_event *ev);

void ks_guest_samples_set_stack(struct ks_guest_samples *samples, struct ks_guest_sample *sample,
				const struct ks_guest_stack *stack);

/* Puts the stacks that were set into the call chains of @records. This reorders the list. */
void ks_guest_samples_rewrite(struct ks_guest_samples *samples, struct ks_buf *records);
