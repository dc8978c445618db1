/* inject_ids.h - the build-ids of a recording that is being rewritten: which are due, and when. */
#pragma once
#include "machine/origin.h"

/* What the user says that a path's build-id is. It wins over all else. */
struct ks_known_id {
	struct ks_build_id build_id;
	char *path;
};

struct ks_known_ids {
	struct ks_known_id *items;
	size_t len, cap;
};

void ks_known_ids_fini(struct ks_known_ids *known);

/* @item is "HEX PATH", or blank. */
KS_MUST_CHECK int ks_known_ids_add(struct ks_known_ids *known, const char *item,
				   struct ks_error *err);

struct ks_id_injector;

/* @machines and @known must outlive the result. */
struct ks_id_injector *ks_id_injector_new(struct ks_machines *machines,
					  const struct ks_known_ids *known);
void ks_id_injector_free(struct ks_id_injector *ids);
KS_DEFINE_AUTO(ks_id_injector)

/* Notes a build-id that the output has a record of already. */
void ks_id_injector_mark_emitted(struct ks_id_injector *ids, const struct ks_file_id *file);

/* These append BUILD_ID records to @out, for those ids that have had none so far. */
void ks_id_injector_emit(struct ks_id_injector *ids, struct ks_file_id file, struct ks_buf *out);
/* Those of the sample's address and call chain. */
void ks_id_injector_for_sample(struct ks_id_injector *ids, const struct ks_event *sample,
			       struct ks_buf *out);
/* Those of a CALLCHAIN_DEFERRED record, which holds the user's frames of earlier samples. */
void ks_id_injector_for_deferred(struct ks_id_injector *ids, const struct ks_event *chain,
				 struct ks_buf *out);
/* Those of the kernels that a recorder named only after their first samples. */
void ks_id_injector_catch_up(struct ks_id_injector *ids, struct ks_buf *out);
/* The machines must have taken in @mmap. */
void ks_id_injector_for_mmap(struct ks_id_injector *ids, const struct ks_event *mmap,
			     struct ks_buf *out);

/* Appends @mmap as an MMAP2 that holds its build-id. If false, @mmap itself must follow. */
bool ks_id_injector_embed(struct ks_id_injector *ids, const struct ks_event *mmap,
			  struct ks_buf *out);

/* Appends the BUILD_ID feature. False, and nothing, if the input's is complete as it is. */
bool ks_id_injector_feature(const struct ks_id_injector *ids, struct ks_buf *out);
