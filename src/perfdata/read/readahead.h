/* readahead.h - runs a scanner ahead of its reader, and recycles blocks. Private to read/. */
#pragma once
#include "perfdata/read/scanner.h"

struct ks_readahead;

/* Unless @threaded, blocks are filled on demand. Leave @scanner alone until the last block. */
struct ks_readahead *ks_readahead_new(struct ks_scanner *scanner, bool threaded);
/* Frees every block, given back or not. */
void ks_readahead_free(struct ks_readahead *ahead);

/* Returns what ks_scanner_fill() does; with 1, *out is the next block. */
KS_MUST_CHECK int ks_readahead_take(struct ks_readahead *ahead, struct ks_block **out);
void ks_readahead_give_back(struct ks_readahead *ahead, struct ks_block *block);

/* Frees the blocks that were given back. */
void ks_readahead_trim(struct ks_readahead *ahead);
