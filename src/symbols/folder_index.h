/*
 * folder_index.h - finds ELF files by their build-id, wherever they lie under a guest's folder.
 *
 * The first question starts the only scan. It runs on a thread of its own, so that neither a large
 * folder nor a mount that hangs can stall a recorder. It follows no link, and opens only
 * directories and regular files. Any thread may ask.
 */
#pragma once
#include "base/build_id.h"

/* The scan ends after this long, with what it has found. */
#define KS_FOLDER_SCAN_SECONDS 30

enum ks_scan_state { KS_SCAN_RUNNING, KS_SCAN_COMPLETE, KS_SCAN_CUT_SHORT };

/* Each path begins with a slash, is NULL if there is no such file, and lives as long as the index.
 */
struct ks_indexed_files {
	const char *image; /* a file that holds the code; a stripped one if there are both */
	const char *debug; /* a file with a full symbol table */
};

struct ks_folder_index;

/* It reads nothing yet. @folder is copied. */
struct ks_folder_index *ks_folder_index_new(const char *folder);
/* Accepts NULL, and does not wait for the scan. */
void ks_folder_index_free(struct ks_folder_index *index);

/* Starts the scan if need be, and waits for it until @deadline_ns of CLOCK_MONOTONIC at most. */
enum ks_scan_state ks_folder_index_wait(struct ks_folder_index *index, uint64_t deadline_ns);

/* Whether the scan has started and not ended. It accepts NULL. */
bool ks_folder_index_is_busy(struct ks_folder_index *index);

/* Returns what the scan has found so far. */
struct ks_indexed_files ks_folder_index_find(struct ks_folder_index *index,
					     const struct ks_build_id *id);
