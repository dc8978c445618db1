#include "cli/recording.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/record/aux_trace.h"
#include "capture/stream/file_sink.h"
#include "cli/file_series.h"
#include "cli/flight_recording.h"
#include "cli/kcore_folder.h"
#include "cli/options/aux_options.h"
#include "cli/output_file.h"

/* A run that writes each round as it comes. */
struct file_run {
	struct ks_record_run run;
	const char *output; /* NULL if no file is written */
	struct ks_output_file file;
	uint64_t preamble_bytes;

	/* With --switch-output, these are of the files that have ended. */
	struct ks_file_series series;
	uint64_t earlier_samples, earlier_bytes, earlier_trace_bytes, switched_ns;
};

static void file_run_fini(struct file_run *self)
{
	ks_record_run_fini(&self->run);
	ks_output_file_fini(&self->file);
	ks_file_series_fini(&self->series);
}

static uint64_t file_bytes(const struct file_run *self)
{
	return ks_stream_size(ks_recorder_stream(self->run.recorder));
}

static uint64_t trace_bytes(const struct file_run *self)
{
	return ks_aux_trace_bytes(ks_recorder_aux_trace(self->run.recorder)) -
	       self->earlier_trace_bytes;
}

static int compression_level(const struct file_run *self)
{
	int level = self->run.args->compression_level;

	if (!level || !ks_recorder_aux_trace(self->run.recorder))
		return level;
	ks_warn(&self->run.cli->notes,
		"-z has no effect, since perf cannot decode a compressed trace");
	return 0;
}

/* The file is opened only after the events, so that a refused event leaves nothing behind. */
static int open_file(struct file_run *self, struct ks_error *err)
{
	struct ks_output_file *file = &self->file;

	file->is_recording = true;
	file->as_kcore_folder = self->run.args->aux.kcore;
	KS_TRY(ks_output_file_open(file, self->output, self->run.cli->inputs, err));
	if (file->as_kcore_folder)
		KS_TRY(ks_kcore_folder_fill(file->own_folder_fd, err));
	return ks_recorder_set_sink(
		self->run.recorder,
		ks_file_sink(file->fd, file->label, file->is_stream, compression_level(self)), err);
}

static int publish_file(struct file_run *self, struct ks_error *err)
{
	self->preamble_bytes = file_bytes(self);
	self->switched_ns = ks_clock_ns(CLOCK_MONOTONIC);
	return ks_output_file_publish(&self->file, err);
}

/* With these options, the user may want only the side-band records, and no samples. */
static bool asks_for_side_band(const struct ks_record_args *args)
{
	const struct ks_record_content *content = &args->content;

	return args->switch_events.on || args->aux.kcore || content->namespaces ||
	       content->all_build_ids || content->not_synthesized ||
	       ks_strings_contain(&args->events, "dummy");
}

static void print_summary(const struct file_run *self, const char *path)
{
	struct ks_cli *cli = self->run.cli;
	KS_SCOPED(ks_buf) trace = { 0 };

	ks_session_note_faults(ks_stream_session(ks_recorder_stream(self->run.recorder)));
	ks_cli_show_notes(cli);
	if (ks_recorder_aux_trace(self->run.recorder))
		ks_buf_format(&trace, " and %" PRIu64 " bytes of trace", trace_bytes(self));
	if (!cli->quiet)
		ks_cli_say("wrote %" PRIu64 " samples%s, %.1f MB, to %s",
			   ks_record_run_samples(&self->run) - self->earlier_samples,
			   ks_buf_text(&trace), (double)file_bytes(self) / 1e6, path);
}

/* As in perf, a file gets its timestamp only once it is whole, so a script may take any such. */
static int commit_with_timestamp(struct file_run *self, struct ks_error *err)
{
	KS_AUTO_FREE char *path = ks_timestamped_path(self->output);

	KS_TRY(ks_output_file_commit_as(&self->file, path, err));
	ks_file_series_add(&self->series, path);
	print_summary(self, path);
	return 0;
}

static int switch_file(struct file_run *self, struct ks_error *err)
{
	KS_TRY(ks_recorder_end_recording(self->run.recorder, err));
	KS_TRY(commit_with_timestamp(self, err));
	self->earlier_samples = ks_record_run_samples(&self->run);
	self->earlier_bytes += file_bytes(self);
	self->earlier_trace_bytes += trace_bytes(self);
	ks_output_file_fini(&self->file);
	self->file = (struct ks_output_file){ 0 };
	KS_TRY(open_file(self, err));
	return publish_file(self, err);
}

static bool is_switch_due(const struct file_run *self)
{
	const struct ks_series_args *series = &self->run.args->series;

	/* The preamble does not count, or a small size would give files with nothing else. */
	return (series->switch_bytes &&
		file_bytes(self) - self->preamble_bytes >= series->switch_bytes) ||
	       (series->switch_ns &&
		ks_clock_ns(CLOCK_MONOTONIC) - self->switched_ns >= series->switch_ns);
}

static int after_round(struct ks_record_run *run, bool is_signalled, struct ks_error *err)
{
	struct file_run *self = run->context;
	uint64_t max_bytes = run->args->max_bytes;

	if (max_bytes && self->earlier_bytes + file_bytes(self) >= max_bytes) {
		ks_warn(&run->cli->notes, "stopped early, at --max-size");
		run->is_over = true;
		return 0;
	}
	if (!run->args->series.switches || !(is_signalled || is_switch_due(self)))
		return 0;
	return switch_file(self, err);
}

static int open_run(struct file_run *self, bool owns_stdout, struct ks_error *err)
{
	self->run.after_round = after_round;
	self->run.context = self;
	self->run.plan.writes_file = self->output;
	self->series.max_files = self->run.args->series.max_files;
	KS_TRY(ks_record_run_open(&self->run, owns_stdout, err));
	KS_TRY(ks_workload_check(&self->run.workload, err));
	return self->output ? open_file(self, err) : 0;
}

static int start_run(struct file_run *self, struct ks_error *err)
{
	KS_TRY(ks_record_run_start(&self->run, err));
	if (self->output)
		KS_TRY(publish_file(self, err));
	ks_cli_show_notes(self->run.cli);
	return 0;
}

/* Runs the started recorder to its end, and fails if it needed a VM and saw none. */
static int record_until(struct file_run *self, uint64_t until_ns, struct ks_error *err)
{
	struct ks_notes *notes = &self->run.cli->notes;
	int ret = ks_record_run_until(&self->run, until_ns, err);

	/* What was written before a disk filled up can be read, and may be hard to record again. */
	if (ret && self->output && file_bytes(self) > self->preamble_bytes)
		ks_output_file_salvage(&self->file, notes);
	KS_TRY(ret);
	if (!ks_record_run_lacks_vm(&self->run))
		return 0;
	if (self->output && !ks_series_has_timestamps(&self->run.args->series))
		KS_TRY(ks_output_file_commit_empty(&self->file, "nothing of a guest was recorded",
						   notes, err));
	return ks_record_run_explain_no_vm(&self->run, err);
}

/* An empty recording never replaces an existing file. */
static int commit_file(struct file_run *self, struct ks_error *err)
{
	struct ks_notes *notes = &self->run.cli->notes;
	struct ks_output_file *file = &self->file;
	bool is_false_start = self->run.workload.failed_at_once || self->run.workload.could_not_run;

	if (!ks_record_run_samples(&self->run) && !trace_bytes(self) &&
	    (is_false_start || !(asks_for_side_band(self->run.args) || self->run.plan.off_cpu)))
		return ks_output_file_commit_empty(file, "no sample was recorded", notes, err);
	return is_false_start ? ks_output_file_set_aside(file, notes, err)
			      : ks_output_file_commit(file, err);
}

static int keep_file(struct file_run *self, struct ks_error *err)
{
	if (ks_series_has_timestamps(&self->run.args->series))
		return commit_with_timestamp(self, err);
	KS_TRY(commit_file(self, err));
	if (self->file.is_committed)
		print_summary(self, self->file.label);
	return KS_EXIT_OK;
}

static void note_silence(struct ks_cli *cli, const struct ks_recorder *recorder)
{
	KS_AUTO_FREE char *silence = ks_recorder_explain_silence(recorder);

	if (silence)
		ks_warn(&cli->notes, "%s", silence);
}

static int open_events_only(struct ks_cli *cli, const struct ks_record_args *args,
			    const struct ks_record_plan *plan, struct ks_error *err)
{
	KS_SCOPED(ks_record_run) run = ks_record_run_of(cli, args, plan);

	return ks_record_run_open(&run, false, err);
}

int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
		  const struct ks_record_plan *plan, struct ks_error *err)
{
	const char *output = args->output ?: plan->default_output ?: ks_default_file(&args->guest);

	KS_TRY(ks_series_check(&args->series, err));
	KS_TRY(ks_aux_options_check(args, ks_path_is_stream(output), err));
	if (ks_series_has_timestamps(&args->series) && ks_path_is_stream(output))
		return ks_fail(err, -EINVAL,
			       "each file is named OUTPUT.TIMESTAMP, so -o has to name a file");
	if (args->dry_run)
		return open_events_only(cli, args, plan, err);
	if (ks_series_keeps_window(&args->series))
		return ks_cli_record_in_flight(cli, args, plan, output, err);

	KS_SCOPED(file_run) self = { ks_record_run_of(cli, args, plan), .output = output };

	self.run.may_be_probe = true;
	KS_TRY(open_run(&self, ks_path_is_stdout(output), err));
	KS_TRY(start_run(&self, err));
	ks_record_run_announce(&self.run, "recording");
	KS_TRY(record_until(&self, UINT64_MAX, err));
	note_silence(cli, self.run.recorder);
	return keep_file(&self, err);
}

int ks_cli_measure(struct ks_cli *cli, const struct ks_record_args *args,
		   const struct ks_record_plan *plan, const struct ks_measurement *measurement,
		   struct ks_error *err)
{
	KS_SCOPED(file_run) self = { ks_record_run_of(cli, args, plan), .output = args->output };
	uint64_t until_ns = UINT64_MAX;

	KS_TRY(open_run(&self, true, err));
	measurement->begin(measurement->context,
			   ks_stream_session(ks_recorder_stream(self.run.recorder)));
	KS_TRY(start_run(&self, err));
	if (!self.run.workload.pid) {
		until_ns = ks_clock_ns(CLOCK_MONOTONIC) + measurement->duration_ns;
		if (!cli->quiet && isatty(STDERR_FILENO))
			ks_cli_say("measuring for %g seconds",
				   (double)measurement->duration_ns / KS_NS_PER_S);
	}
	KS_TRY(record_until(&self, until_ns, err));
	if (self.output)
		KS_TRY(keep_file(&self, err));
	return measurement->end(measurement->context, err);
}
