/* join.h - merges a recording that was made inside a guest into one of its host. */
#pragma once
#include "analysis/inject/join_survey.h"
#include "perfdata/write/rewriter.h"

struct ks_file_ids {
	struct ks_file_id *items;
	size_t len, cap;
};

struct ks_join;

/*
 * Reads both files once, and fails, saying what is missing, if they cannot be joined. @host is the
 * header of the file to be copied. It, @notes and the strings of @options must outlive *out.
 */
KS_MUST_CHECK int ks_join_open(const struct ks_join_options *options, const struct ks_header *host,
			       struct ks_notes *notes, struct ks_join **out, struct ks_error *err);
void ks_join_free(struct ks_join *join);
KS_DEFINE_AUTO(ks_join)

/* Gives @rewriter, which must not have started, the events and features of both recordings. */
KS_MUST_CHECK int ks_join_describe(struct ks_join *join, struct ks_rewriter *rewriter,
				   struct ks_error *err);

/* Returns the guest's build-ids, attributed to its VM. They are borrowed from @join. */
const struct ks_file_ids *ks_join_file_ids(const struct ks_join *join);

/* Replaces ks_rewriter_copy(): writes the guest's records up to the host's @ev, then @ev. */
KS_MUST_CHECK int ks_join_copy(struct ks_join *join, struct ks_rewriter *rewriter,
			       const struct ks_event *ev, struct ks_error *err);

/* Writes the rest of the guest's records. */
KS_MUST_CHECK int ks_join_finish(struct ks_join *join, struct ks_rewriter *rewriter,
				 struct ks_error *err);

/* Whether part of the guest's recording could not be read. Ask after ks_join_finish(). */
bool ks_join_is_damaged(const struct ks_join *join);
