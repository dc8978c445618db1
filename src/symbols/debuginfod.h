/* debuginfod.h - files by build-id, from the servers that DEBUGINFOD_URLS names. */
#pragma once
#include "base/build_id.h"

/*
 * The path of the file in the client's cache, which the caller frees; or NULL. Nothing is loaded
 * or asked unless that variable is set. It may wait for the network.
 */
char *ks_debuginfod_fetch(const struct ks_build_id *id, bool debug_file);
