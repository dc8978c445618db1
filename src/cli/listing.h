/* listing.h - for commands that print a recording's events while they read them. */
#pragma once
#include "base/buf.h"
#include "cli/common.h"

/* Writes @text to standard output and empties it. False if that output is gone. */
bool ks_listing_write(struct ks_buf *text);

/* After the last line: notes the faults of @session, and returns the exit status. */
int ks_listing_finish(const struct ks_session *session);

/* -D: prints every record of the file at @path, in the order of the file. */
KS_MUST_CHECK int ks_listing_dump(struct ks_cli *cli, const char *path, bool with_header,
				  struct ks_error *err);

/* Prints where and how a recording was made. */
void ks_listing_header(const struct ks_header *header);
