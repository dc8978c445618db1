/*
 * scanner.h - cuts a recording into blocks, and finds each record's event and time, so that this
 * work can run ahead of the analysis on another core. Private to read/.
 */
#pragma once
#include "perfdata/format/header.h"
#include "perfdata/read/block.h"
#include "perfdata/read/source.h"

struct ks_scanner;

/* Copies what it needs of @header. Unless @ordered, every entry gets time 0. */
struct ks_scanner *ks_scanner_new(const struct ks_header *header, bool ordered);
void ks_scanner_free(struct ks_scanner *scanner);

/*
 * Adds a file, or a part of a directory. @expected_end is where its records should end, if known.
 */
void ks_scanner_add_source(struct ks_scanner *scanner, const struct ks_source *source,
			   uint64_t expected_end);

/* Fills @block. Returns 1, 0 after the last block, or -EAGAIN if a live source has nothing yet. */
KS_MUST_CHECK int ks_scanner_fill(struct ks_scanner *scanner, struct ks_block *block);

/* Returns why a source ended early. The code is 0 if none did. */
const struct ks_error *ks_scanner_damage(const struct ks_scanner *scanner);
