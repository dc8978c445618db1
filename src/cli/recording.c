#include "cli/recording.h"
#include "capture/guests/guest_watch.h"

#include <inttypes.h>
#include <poll.h>

#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/record/host_modules.h"
#include "capture/record/tsc_keeper.h"
#include "capture/stream/file_sink.h"
#include "cli/output_file.h"
#include "cli/signals.h"

static int list_events(struct ks_event_list *events, const struct ks_record_args *args,
		       const struct ks_record_plan *plan, struct ks_error *err)
{
	if (plan->add_events)
		KS_TRY(plan->add_events(events, plan->context, err));
	KS_VEC_FOR_EACH(text, &args->events)
		KS_TRY(ks_event_list_parse(events, *text, err));
	if (!events->specs.len)
		ks_event_list_add_default(events);
	return plan->add_last_events ? plan->add_last_events(events, plan->context, err) : 0;
}

static const char *output_of(const struct ks_record_args *args, const struct ks_record_plan *plan)
{
	return args->output ?: plan->default_output ?: ks_default_file(&args->guest);
}

static struct ks_record_options options_of(const struct ks_record_args *args,
					   const struct ks_record_plan *plan)
{
	bool chose_rate = args->frequency_hz || args->period;

	return (struct ks_record_options){
		.target = args->target,
		.host = ks_wants_host(&args->guest),
		.guest = ks_wants_guest(&args->guest),
		.frequency_hz = chose_rate ? args->frequency_hz : plan->frequency_hz,
		.period = args->period,
		.call_chains = args->call_chains || plan->call_chains,
		.ring_pages = args->ring_pages,
		.content = args->content,
		.symbols = args->guest.symbols,
		.max_bytes = args->max_bytes,
	};
}

/* @file is NULL if the stream is only for observers. */
static int start_recorder(struct ks_cli *cli, const struct ks_record_args *args,
			  const struct ks_record_plan *plan, const struct ks_workload *workload,
			  struct ks_output_file *file, struct ks_recorder **out,
			  struct ks_error *err)
{
	struct ks_record_options options = options_of(args, plan);
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_companions) companions = { 0 };
	KS_AUTO(ks_recorder) recorder = NULL;

	options.target.command_pid = workload->pid;
	options.argv = cli->argv;
	if (args->frequency_hz && args->period)
		return ks_fail(err, -EINVAL, "choose one of -F and -c");
	KS_TRY(ks_check_symbol_options(&options.symbols, err));
	KS_TRY(list_events(&events, args, plan, err));
	if (file)
		KS_VEC_PUSH(&companions, ks_tsc_keeper());
	if (plan->add_companions)
		KS_TRY(plan->add_companions(&companions, &options, plan->context, err));
	if (!options.content.no_code) {
		KS_VEC_PUSH(&companions, ks_host_module_watch());
		ks_guest_watch_add(&companions);
	}
	KS_TRY(ks_recorder_open(&options, &events, &companions, &cli->notes, &recorder, err));
	ks_target_note_absent_cpus(ks_recorder_target(recorder), &args->target, &cli->notes);
	if (file) {
		KS_TRY(ks_output_file_open(file, output_of(args, plan), cli->inputs, err));
		KS_TRY(ks_recorder_set_sink(recorder,
					    ks_file_sink(file->fd, file->label, file->is_stream,
							 args->compression_level),
					    err));
	}
	if (plan->prepare)
		KS_TRY(plan->prepare(recorder, plan->context, err));
	KS_TRY(ks_recorder_start(recorder, err));
	*out = KS_TAKE(recorder);
	return 0;
}

int ks_cli_start_recorder(struct ks_cli *cli, const struct ks_record_args *args,
			  const struct ks_record_plan *plan, const struct ks_workload *workload,
			  struct ks_recorder **out, struct ks_error *err)
{
	return start_recorder(cli, args, plan, workload, NULL, out, err);
}

static int no_vm(struct ks_recorder *recorder, struct ks_error *err)
{
	KS_AUTO_FREE char *unmet = ks_target_explain_no_vm(ks_recorder_target(recorder));
	KS_AUTO_FREE char *blind_spot = ks_explain_unseen_vms(ks_recorder_vms(recorder));

	if (!ks_host_has_kvm())
		return ks_fail(err, -ENODEV, "no VM ran, and " KS_NO_KVM);
	if (blind_spot)
		return ks_fail(err, -ESRCH, "no VM was seen to run: %s", blind_spot);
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

static int run_until_stopped(struct ks_cli *cli, struct ks_recorder *recorder,
			     struct ks_workload *workload, int signal_fd, struct ks_error *err)
{
	struct pollfd waits[] = { { .fd = signal_fd, .events = POLLIN },
				  { .fd = ks_recorder_fd(recorder), .events = POLLIN } };

	while (!ks_signals_say_stop(signal_fd) && !ks_workload_has_ended(workload) &&
	       (workload->pid || !ks_recorder_target_is_gone(recorder))) {
		poll(waits, KS_ARRAY_LEN(waits), KS_ROUND_MS);
		KS_TRY(ks_recorder_collect(recorder, err));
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

/* With these options, the records beside the samples may be all that the user is after. */
static bool asks_for_side_band(const struct ks_record_args *args)
{
	const struct ks_record_content *content = &args->content;

	return content->switches || content->namespaces || content->all_build_ids ||
	       content->not_synthesized || ks_strings_contain(&args->events, "dummy");
}

/* A recording that holds nothing is kept only where it replaces nothing. */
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

static void sum_up(struct ks_cli *cli, const struct ks_recorder *recorder, const char *output)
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
	KS_AUTO(ks_recorder) recorder = NULL;

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   ks_path_is_stdout(output_of(args, plan)), err));

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);

	KS_TRY(signal_fd);
	KS_TRY(start_recorder(cli, args, plan, &workload, &file, &recorder, err));
	KS_TRY(ks_output_file_publish(&file, err));
	ks_cli_show_notes(cli);
	if (!workload.pid && !cli->quiet)
		ks_cli_say("recording%s; stop with Ctrl-C",
			   plan->needs_vm && !ks_recorder_sightings(recorder).any_vm
				   ? ", though no VM runs yet"
				   : "");
	KS_TRY(ks_workload_start(&workload, err));

	uint64_t preamble_bytes = ks_stream_size(ks_recorder_stream(recorder));
	int ret = run_until_stopped(cli, recorder, &workload, signal_fd, err)
			  ?: ks_recorder_finish(recorder, err);

	/* What was written before a disk filled up can be read, and may be hard to record again. */
	if (ret && ks_stream_size(ks_recorder_stream(recorder)) > preamble_bytes)
		ks_output_file_salvage(&file, &cli->notes);
	KS_TRY(ret);
	ks_workload_note_failure(&workload, &cli->notes);
	/* A command of the user's may well be meant to start no VM. */
	if (plan->needs_vm && !ks_recorder_sightings(recorder).any_vm &&
	    !ks_recorder_target(recorder)->starts_at_exec) {
		KS_TRY(ks_output_file_commit_empty(&file, "nothing of a guest was recorded",
						   &cli->notes, err));
		return no_vm(recorder, err);
	}
	KS_TRY(conclude(cli, args, recorder, &workload, &file, err));
	if (file.is_committed)
		sum_up(cli, recorder, file.label);
	return KS_EXIT_OK;
}
