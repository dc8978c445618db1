/* inject.h - copies a recording, and on the way adds build-ids, code or a guest's records. */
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
	struct ks_join *join;	/* may be NULL */
	const char *jit_folder; /* gets the images of compiled code; NULL to inject none */
	bool merges_sched_stat;

	int fd;
	const char *output_name; /* for messages */
	bool as_pipe;
};

/* Opens the input in the order that the job needs. The caller owns *out. */
KS_MUST_CHECK int ks_inject_open(const char *path, const struct ks_inject_options *options,
				 bool joins, const struct ks_symbol_options *symbols,
				 struct ks_notes *notes, struct ks_session **out,
				 struct ks_error *err);

/* Reads @session to its end, and completes the output. */
KS_MUST_CHECK int ks_inject(struct ks_session *session, const struct ks_inject_options *options,
			    struct ks_error *err);

/* After ks_inject(): whether the input was so damaged that the output has no sample. */
bool ks_inject_saved_nothing(const struct ks_session *session);
