/* inject_ids.h - decides which build-ids a rewritten recording needs, and where they go. */
#pragma once
#include "machine/model/origin.h"

/* A build-id that the user gave for a path. It wins over the recording and the file. */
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

/* Notes that the output already has a BUILD_ID record for @file. */
void ks_id_injector_mark_emitted(struct ks_id_injector *ids, const struct ks_file_id *file);

/* Each of these appends BUILD_ID records to @out, unless the output has them already. */
void ks_id_injector_emit(struct ks_id_injector *ids, struct ks_file_id file, struct ks_buf *out);
/* Covers the sample's address and call chain. */
void ks_id_injector_for_sample(struct ks_id_injector *ids, const struct ks_event *sample,
			       struct ks_buf *out);
/* Covers a CALLCHAIN_DEFERRED record, which holds the user frames of earlier samples. */
void ks_id_injector_for_deferred(struct ks_id_injector *ids, const struct ks_event *chain,
				 struct ks_buf *out);
/* Covers a kernel that this chunk of symbols identifies only after its first samples. */
void ks_id_injector_catch_up(struct ks_id_injector *ids, const struct ks_event *symbols,
			     struct ks_buf *out);
/* Covers the file of @mmap, which the machines must have applied. */
void ks_id_injector_for_mmap(struct ks_id_injector *ids, const struct ks_event *mmap,
			     struct ks_buf *out);

/* Appends @mmap as an MMAP2 with its build-id. On false, the caller must copy @mmap itself. */
bool ks_id_injector_embed(struct ks_id_injector *ids, const struct ks_event *mmap,
			  struct ks_buf *out);

/* Appends the BUILD_ID feature. Returns false instead if the input's is complete as it is. */
bool ks_id_injector_feature(const struct ks_id_injector *ids, struct ks_buf *out);
