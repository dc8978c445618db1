#include "cli/recording.h"

#include <inttypes.h>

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

/* The file is opened only after the events, so that a refused event leaves nothing behind. */
static int start_recorder(struct ks_cli *cli, const struct ks_record_args *args,
			  const struct ks_record_plan *plan, struct ks_live *live,
			  struct ks_output_file *file, struct ks_recorder **out,
			  struct ks_error *err)
{
	struct ks_meter *meter;

	KS_TRY(ks_live_add(live, &ks_recorder_meter, plan, &meter, err));
	*out = meter->recorder;
	KS_TRY(ks_output_file_open(file, output_of(args, plan), cli->inputs, err));
	KS_TRY(ks_recorder_set_sink(
		*out, ks_file_sink(file->fd, file->label, file->is_stream, args->compression_level),
		err));
	return ks_recorder_start(*out, err);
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

static int run_until_stopped(struct ks_cli *cli, struct ks_live *live, struct ks_recorder *recorder,
			     struct ks_workload *workload, int signal_fd, struct ks_error *err)
{
	ks_live_wake_on(live, signal_fd, POLLIN);
	while (!ks_signals_say_stop(signal_fd) && !ks_workload_has_ended(workload) &&
	       (workload->pid || !ks_recorder_target_is_gone(recorder))) {
		ks_live_wait(live, UINT64_MAX);
		KS_TRY(ks_live_work(live, err));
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
	note_silence(cli, recorder);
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

int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
		  const struct ks_record_plan *plan, struct ks_error *err)
{
	KS_SCOPED(ks_workload) workload = { 0 };
	KS_SCOPED(ks_output_file) file = { 0 };
	struct ks_record_plan filled = *plan;
	KS_SCOPED(ks_live) live = { .notes = &cli->notes };
	struct ks_recorder *recorder;

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   ks_path_is_stdout(output_of(args, plan)), err));

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);

	KS_TRY(signal_fd);
	KS_TRY(ks_cli_fill_plan(cli, args, &filled, err));
	filled.options.target.command_pid = workload.pid;
	filled.writes_file = true;
	KS_TRY(start_recorder(cli, args, &filled, &live, &file, &recorder, err));
	KS_TRY(ks_output_file_publish(&file, err));
	ks_cli_show_notes(cli);
	if (!workload.pid && !cli->quiet)
		ks_cli_say("recording%s; stop with Ctrl-C",
			   plan->needs_vm && !ks_recorder_vm_activity(recorder).any_vm
				   ? ", though no VM runs yet"
				   : "");
	KS_TRY(ks_workload_start(&workload, err));

	uint64_t preamble_bytes = ks_stream_size(ks_recorder_stream(recorder));
	int ret = run_until_stopped(cli, &live, recorder, &workload, signal_fd, err)
			  ?: ks_recorder_finish(recorder, err);

	/* What was written before a disk filled up can be read, and may be hard to record again. */
	if (ret && ks_stream_size(ks_recorder_stream(recorder)) > preamble_bytes)
		ks_output_file_salvage(&file, &cli->notes);
	KS_TRY(ret);
	ks_workload_note_failure(&workload, &cli->notes);
	/* If the user's own command is the target, it need not start a VM. */
	if (plan->needs_vm && !ks_recorder_vm_activity(recorder).any_vm &&
	    !ks_recorder_target(recorder)->starts_at_exec) {
		KS_TRY(ks_output_file_commit_empty(&file, "nothing of a guest was recorded",
						   &cli->notes, err));
		return no_vm(recorder, err);
	}
	KS_TRY(conclude(cli, args, recorder, &workload, &file, err));
	if (file.is_committed)
		print_summary(cli, recorder, file.label);
	return KS_EXIT_OK;
}
