/* spool.h - a temporary copy of a recording that cannot be read in place. Private to read/. */
#pragma once
#include "base/bytes.h"
#include "base/error.h"
#include "perfdata/read/source.h"

/*
 * Copies @start and the rest of @source to a nameless file, unpacking them if they are compressed,
 * and makes @source read that file. The caller closes *fd unless it is -1, also after a failure.
 * Compressed data that is cut or corrupt is copied as far as it goes, and @damage says so.
 */
KS_MUST_CHECK int ks_spool(struct ks_source *source, struct ks_span start, int *fd,
			   struct ks_error *damage, struct ks_error *err);
