/* listing.h - prints a recording's events while it is read. */
#pragma once
#include "analysis/records/script.h"
#include "cli/results.h"

/* Prints a line for each event of @session, as `perf script` does. */
void ks_listing_events(struct ks_session *session, const struct ks_filter *filter,
		       const struct ks_script_options *options);

/* -D: prints every record of the file at @path, in the order of the file. */
KS_MUST_CHECK int ks_listing_dump(struct ks_cli *cli, const char *path, bool with_header,
				  struct ks_error *err);

/* Prints where and how a recording was made. */
void ks_listing_header(const struct ks_header *header);
