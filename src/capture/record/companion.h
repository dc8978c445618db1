/* companion.h - something that works beside a recorder, and adds to its stream. */
#pragma once
#include "base/buf.h"
#include "base/error.h"

struct ks_recorder;

/*
 * Any hook may be NULL, and a hook that fails ends the recording. They are called in the order in
 * which the companions were added. ks_recorder_*() give the counters, the VMs and the stream.
 */
struct ks_companion {
	void *context;

	/* The events are open and still disabled, and the VMs that run already are described. */
	int (*start)(void *context, struct ks_recorder *recorder, struct ks_error *err);

	/*
	 * @records holds this round's whole records, not yet in time order and not yet written.
	 * Append to them, rewrite them, or swap the buffer for another.
	 */
	int (*round)(void *context, struct ks_recorder *recorder, struct ks_buf *records,
		     struct ks_error *err);

	/* The events are disabled, and their last round is over. It may still append records. */
	int (*finish)(void *context, struct ks_recorder *recorder, struct ks_error *err);

	/* Always called, whatever failed; before the events are closed and the stream is freed. */
	void (*free)(void *context);
};

/* All zeroes is an empty list. */
struct ks_companions {
	struct ks_companion *items;
	size_t len, cap;
};

static inline void ks_companions_fini(struct ks_companions *companions)
{
	KS_VEC_FOR_EACH(companion, companions)
		if (companion->free)
			companion->free(companion->context);
	free(companions->items);
	*companions = (struct ks_companions){ 0 };
}
