/* dumps.h - writes a flight recorder's dumps to files, and keeps those within their limits. */
#pragma once
#include "cli/command.h"
#include "cli/file_series.h"
#include "cli/options/series_options.h"

struct ks_dumps {
	struct ks_cli *cli;
	const char *output; /* borrowed */
	bool has_timestamps;
	bool is_worthless;   /* the next dump must not replace a file */
	bool is_false_start; /* nor must it then, but it is kept */
	int compression_level;
	struct ks_file_series series;
	uint64_t written, failed;
};

/* Fails if no dump could be written at @output. A @max_bytes of 0 takes the default. */
KS_MUST_CHECK int ks_dumps_init(struct ks_dumps *dumps, struct ks_cli *cli, const char *output,
				const struct ks_series_args *args, uint64_t max_bytes,
				struct ks_error *err);
void ks_dumps_fini(struct ks_dumps *dumps);

/*
 * Writes the dump that @flight has a trigger for. One that cannot be written is reported and
 * counted, and leaves the earlier ones as they were. Only a failure of the recorder is returned.
 */
KS_MUST_CHECK int ks_dumps_write(struct ks_dumps *dumps, struct ks_flight *flight,
				 bool has_finished, struct ks_error *err);
