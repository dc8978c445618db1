/* inject.h - copies a recording, and adds build-ids or a guest's own records on the way. */
#pragma once
#include "analysis/inject/inject_ids.h"
#include "analysis/inject/join.h"

enum ks_id_style {
	KS_IDS_NONE,
	KS_IDS_SAMPLED, /* a BUILD_ID record before the first sample that needs it */
	KS_IDS_MAPPED,	/* a BUILD_ID record before each file's first mapping */
	KS_IDS_IN_MMAP2,
};

struct ks_inject_options {
	enum ks_id_style ids;
	const struct ks_known_ids *known_ids;
	struct ks_join *join; /* may be NULL */

	int fd;
	const char *output_name; /* for messages */
	bool as_pipe;
};

/* The order in which the recording must have been opened. */
static inline enum ks_read_order ks_inject_read_order(enum ks_id_style ids, bool joins)
{
	/* In file order, a sample can come before the mapping that it falls in. */
	return ids == KS_IDS_SAMPLED || joins ? KS_TIME_ORDER_WHOLE : KS_FILE_ORDER;
}

/* Reads @session to its end, and completes the output. */
KS_MUST_CHECK int ks_inject(struct ks_session *session, const struct ks_inject_options *options,
			    struct ks_error *err);
