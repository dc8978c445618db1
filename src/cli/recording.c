#include "cli/recording.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/workload.h"
#include "capture/host/diagnosis.h"
#include "capture/stream/file_sink.h"
#include "cli/output_file.h"
#include "cli/signals.h"
#include "live/live.h"

int ks_cli_fill_plan(const struct ks_cli *cli, const struct ks_record_args *args,
		     struct ks_record_plan *plan, struct ks_error *err)
{
	if (args->frequency_hz && args->period)
		return ks_fail(err, -EINVAL, "choose one of -F and -c");
	plan->events = args->events;
	plan->options = (struct ks_record_options){
		.target = args->target,
		.host = ks_wants_host(&args->guest),
		.guest = ks_wants_guest(&args->guest),
		.frequency_hz = args->frequency_hz,
		.period = args->period,
		.call_chains = args->call_chains || plan->call_chains,
		.dump_bytes = args->dump_bytes,
		.ring_pages = args->ring_pages,
		.content = args->content,
		.symbols = args->guest.symbols,
		.max_bytes = args->max_bytes,
		.argv = cli->argv,
	};
	return ks_check_symbol_options(&args->guest.symbols, err);
}

static const char *output_of(const struct ks_record_args *args, const struct ks_record_plan *plan)
{
	return args->output ?: plan->default_output ?: ks_default_file(&args->guest);
}

/* One run of a recorder. Its members are freed from the last to the first. */
struct run {
	struct ks_cli *cli;
	const struct ks_record_args *args;
	const char *output; /* NULL if no file is written */
	struct ks_workload workload;
	struct ks_output_file file;
	struct ks_record_plan plan;
	struct ks_live live;
	struct ks_recorder *recorder; /* belongs to @live */
	int signal_fd;
};

static void run_fini(struct run *run)
{
	ks_auto_close(&run->signal_fd);
	ks_live_fini(&run->live);
	ks_output_file_fini(&run->file);
	ks_workload_fini(&run->workload);
}

static struct run run_of(struct ks_cli *cli, const struct ks_record_args *args,
			 const struct ks_record_plan *plan, const char *output)
{
	return (struct run){
		cli, args, output, .plan = *plan, .live.notes = &cli->notes, .signal_fd = -1
	};
}

/* The file is opened only after the events, so that a refused event leaves nothing behind. */
static int open_recorder(struct run *run, bool owns_stdout, struct ks_error *err)
{
	struct ks_cli *cli = run->cli;
	struct ks_output_file *file = &run->file;
	struct ks_meter *meter;

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&run->workload, cli->operands.items, owns_stdout, err));
	run->signal_fd = ks_signals_open(err);
	KS_TRY(run->signal_fd);
	KS_TRY(ks_cli_fill_plan(cli, run->args, &run->plan, err));
	run->plan.options.target.command_pid = run->workload.pid;
	run->plan.writes_file = run->output;
	KS_TRY(ks_live_add(&run->live, &ks_recorder_meter, &run->plan, &meter, err));
	run->recorder = meter->recorder;
	if (!run->output)
		return 0;
	KS_TRY(ks_output_file_open(file, run->output, cli->inputs, err));
	return ks_recorder_set_sink(
		run->recorder,
		ks_file_sink(file->fd, file->label, file->is_stream, run->args->compression_level),
		err);
}

static int start_recorder(struct run *run, struct ks_error *err)
{
	KS_TRY(ks_recorder_start(run->recorder, err));
	if (run->output)
		KS_TRY(ks_output_file_publish(&run->file, err));
	ks_cli_show_notes(run->cli);
	return 0;
}

static int no_vm(struct ks_recorder *recorder, struct ks_error *err)
{
	KS_AUTO_FREE char *unmet = ks_target_explain_no_vm(ks_recorder_target(recorder));
	KS_AUTO_FREE char *why_unseen = ks_explain_unseen_vms(ks_recorder_vms(recorder));

	if (!ks_host_has_kvm())
		return ks_fail(err, -ENODEV, "no VM ran, and " KS_NO_KVM);
	if (why_unseen)
		return ks_fail(err, -ESRCH, "no VM was seen to run: %s", why_unseen);
	if (unmet)
		return ks_fail(err, -ESRCH, "%s", unmet);
	return ks_fail(err, -ESRCH,
		       "no VM was running, so the recording holds nothing of a guest; "
		       "start one and record again");
}

static void note_silence(struct ks_cli *cli, const struct ks_recorder *recorder)
{
	KS_AUTO_FREE char *silence = ks_recorder_explain_silence(recorder);

	if (silence)
		ks_warn(&cli->notes, "%s", silence);
}

static int run_until_stopped(struct run *run, uint64_t until_ns, struct ks_error *err)
{
	struct ks_cli *cli = run->cli;
	struct ks_recorder *recorder = run->recorder;

	ks_live_wake_on(&run->live, run->signal_fd, POLLIN);
	while (!ks_signals_say_stop(run->signal_fd) && !ks_workload_has_ended(&run->workload) &&
	       (run->workload.pid || !ks_recorder_target_is_gone(recorder)) &&
	       ks_clock_ns(CLOCK_MONOTONIC) < until_ns) {
		ks_live_wait(&run->live, until_ns);
		KS_TRY(ks_live_work(&run->live, err));
		ks_cli_show_notes(cli);
		if (ks_recorder_is_full(recorder)) {
			ks_warn(&cli->notes, "stopped early, at --max-size");
			break;
		}
	}
	return 0;
}

static uint64_t samples_of(const struct ks_recorder *recorder)
{
	const struct ks_session *session = ks_stream_session(ks_recorder_stream(recorder));

	return ks_recording_stats(session->recording)->records[PERF_RECORD_SAMPLE];
}

/* With these options, the user may want only the side-band records, and no samples. */
static bool asks_for_side_band(const struct ks_record_args *args)
{
	const struct ks_record_content *content = &args->content;

	return content->switches || content->namespaces || content->all_build_ids ||
	       content->not_synthesized || ks_strings_contain(&args->events, "dummy");
}

/* An empty recording never replaces an existing file. */
static int conclude(struct ks_cli *cli, const struct ks_record_args *args,
		    const struct ks_recorder *recorder, const struct ks_workload *workload,
		    struct ks_output_file *file, struct ks_error *err)
{
	if (!samples_of(recorder) && (workload->failed_at_once || !asks_for_side_band(args)))
		return ks_output_file_commit_empty(file, "no sample was recorded", &cli->notes,
						   err);
	if (!workload->failed_at_once || !ks_output_file_replaces(file))
		return ks_output_file_commit(file, err);
	ks_output_file_salvage(file, &cli->notes);
	return 0;
}

static void print_summary(struct ks_cli *cli, const struct ks_recorder *recorder,
			  const char *output)
{
	const struct ks_stream *stream = ks_recorder_stream(recorder);

	ks_session_note_faults(ks_stream_session(stream));
	ks_cli_show_notes(cli);
	if (!cli->quiet)
		ks_cli_say("wrote %" PRIu64 " samples, %.1f MB, to %s", samples_of(recorder),
			   (double)ks_stream_size(stream) / 1e6, output);
}

/* Runs the started recorder to its end, and fails if it needed a VM and saw none. */
static int record_until(struct run *run, uint64_t until_ns, struct ks_error *err)
{
	struct ks_recorder *recorder = run->recorder;
	struct ks_notes *notes = &run->cli->notes;

	KS_TRY(ks_workload_start(&run->workload, err));

	uint64_t preamble_bytes = ks_stream_size(ks_recorder_stream(recorder));
	int ret = run_until_stopped(run, until_ns, err) ?: ks_recorder_finish(recorder, err);

	/* What was written before a disk filled up can be read, and may be hard to record again. */
	if (ret && run->output && ks_stream_size(ks_recorder_stream(recorder)) > preamble_bytes)
		ks_output_file_salvage(&run->file, notes);
	KS_TRY(ret);
	ks_workload_note_failure(&run->workload, notes);
	/* If the user's own command is the target, it need not start a VM. */
	if (!run->plan.needs_vm || ks_recorder_vm_activity(recorder).any_vm ||
	    ks_recorder_target(recorder)->starts_at_exec)
		return 0;
	if (run->output)
		KS_TRY(ks_output_file_commit_empty(&run->file, "nothing of a guest was recorded",
						   notes, err));
	return no_vm(recorder, err);
}

static int keep_file(struct run *run, struct ks_error *err)
{
	KS_TRY(conclude(run->cli, run->args, run->recorder, &run->workload, &run->file, err));
	if (run->file.is_committed)
		print_summary(run->cli, run->recorder, run->file.label);
	return KS_EXIT_OK;
}

int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
		  const struct ks_record_plan *plan, struct ks_error *err)
{
	KS_SCOPED(run) run = run_of(cli, args, plan, output_of(args, plan));

	KS_TRY(open_recorder(&run, ks_path_is_stdout(run.output), err));
	KS_TRY(start_recorder(&run, err));
	if (!run.workload.pid && !cli->quiet)
		ks_cli_say("recording%s; stop with Ctrl-C",
			   plan->needs_vm && !ks_recorder_vm_activity(run.recorder).any_vm
				   ? ", though no VM runs yet"
				   : "");
	KS_TRY(record_until(&run, UINT64_MAX, err));
	note_silence(cli, run.recorder);
	return keep_file(&run, err);
}

int ks_cli_measure(struct ks_cli *cli, const struct ks_record_args *args,
		   const struct ks_record_plan *plan, const struct ks_measurement *measurement,
		   struct ks_error *err)
{
	KS_SCOPED(run) run = run_of(cli, args, plan, args->output);
	uint64_t until_ns = UINT64_MAX;

	KS_TRY(open_recorder(&run, true, err));
	measurement->begin(measurement->context,
			   ks_stream_session(ks_recorder_stream(run.recorder)));
	KS_TRY(start_recorder(&run, err));
	if (!run.workload.pid) {
		until_ns = ks_clock_ns(CLOCK_MONOTONIC) + measurement->duration_ns;
		if (!cli->quiet && isatty(STDERR_FILENO))
			ks_cli_say("measuring for %g seconds",
				   (double)measurement->duration_ns / KS_NS_PER_S);
	}
	KS_TRY(record_until(&run, until_ns, err));
	if (run.output)
		KS_TRY(keep_file(&run, err));
	return measurement->end(measurement->context, err);
}
