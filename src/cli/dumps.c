#include "cli/dumps.h"

#include "capture/stream/file_sink.h"
#include "cli/output_file.h"

#define MAX_DUMPS 16
#define MAX_DUMPS_BYTES ((uint64_t)2 << 30)

static char *next_path(const struct ks_dumps *dumps)
{
	return dumps->has_timestamps ? ks_timestamped_path(dumps->output)
				     : ks_strdup(dumps->output);
}

int ks_dumps_init(struct ks_dumps *dumps, struct ks_cli *cli, const char *output,
		  const struct ks_series_args *args, uint64_t max_bytes, struct ks_error *err)
{
	*dumps = (struct ks_dumps){ cli, output, .has_timestamps = ks_series_has_timestamps(args) };
	dumps->series.max_files = args->max_files ?: args->keep_ns ? MAX_DUMPS : 0;
	dumps->series.max_bytes = max_bytes ?: args->keep_ns ? MAX_DUMPS_BYTES : 0;

	KS_AUTO_FREE char *path = next_path(dumps);
	KS_SCOPED(ks_output_file) trial = { 0 };

	/* A FIFO's reader would take the trial for the whole recording. */
	return ks_path_is_stream(path) ? 0 : ks_output_file_open(&trial, path, cli->inputs, err);
}

void ks_dumps_fini(struct ks_dumps *dumps)
{
	ks_file_series_fini(&dumps->series);
}

static int write_file(struct ks_dumps *dumps, struct ks_flight *flight, const char *reason,
		      struct ks_error *err)
{
	KS_AUTO_FREE char *path = next_path(dumps);
	KS_SCOPED(ks_output_file) file = { 0 };
	uint64_t bytes;

	KS_TRY(ks_output_file_open(&file, path, dumps->cli->inputs, err));
	if (dumps->is_worthless && ks_output_file_replaces(&file))
		return ks_output_file_commit_empty(&file, "nothing of use was recorded",
						   &dumps->cli->notes, err);
	KS_TRY(ks_flight_dump(
		flight, ks_file_sink(file.fd, file.label, file.is_stream, dumps->compression_level),
		&bytes, err));
	if (dumps->is_false_start && ks_output_file_replaces(&file))
		return ks_output_file_set_aside(&file, &dumps->cli->notes, err);
	KS_TRY(ks_output_file_commit(&file, err));
	if (dumps->has_timestamps)
		ks_file_series_add(&dumps->series, path);
	if (!dumps->cli->quiet)
		ks_cli_say("%s; wrote %.1f MB to %s", reason, (double)bytes / 1e6, file.label);
	return 0;
}

int ks_dumps_write(struct ks_dumps *dumps, struct ks_flight *flight, bool has_finished,
		   struct ks_error *err)
{
	struct ks_error why;

	KS_TRY(ks_flight_seal(flight, has_finished, err));

	KS_AUTO_FREE char *reason = ks_flight_reason(flight);

	if (write_file(dumps, flight, reason, &why)) {
		ks_cli_say("%s, but its dump is lost: %s", reason, why.msg);
		dumps->failed++;
	} else {
		dumps->written++;
	}
	ks_flight_resume(flight);
	return 0;
}
