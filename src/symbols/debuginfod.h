/* debuginfod.h - fetches files by build-id from the servers in DEBUGINFOD_URLS. */
#pragma once
#include "base/build_id.h"

/*
 * Returns the file's path in the client's cache, which the caller frees, or NULL. It does nothing
 * unless DEBUGINFOD_URLS is set, and may block on the network.
 */
char *ks_debuginfod_fetch(const struct ks_build_id *id, bool debug_file);
