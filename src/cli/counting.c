#include "cli/counting.h"

#include <poll.h>
#include <stdio.h>

#include "base/file.h"
#include "capture/events/tally.h"
#include "capture/events/workload.h"
#include "cli/output_file.h"
#include "cli/signals.h"

/* A target that is not our child sends no signal when it ends, so it is polled this often. */
#define CHECK_MS 100

static int open_tally(struct ks_tally *tally, const struct ks_count_args *args, int32_t command_pid,
		      struct ks_notes *notes, struct ks_error *err)
{
	struct ks_target_spec target = args->capture.target;

	KS_VEC_FOR_EACH(text, &args->capture.events)
		KS_TRY(ks_event_list_parse(&tally->events, *text, err));
	if (!args->capture.events.len)
		ks_tally_add_default_events(&tally->events);
	target.command_pid = command_pid;
	if (target.all_cpus && target.vms.len)
		ks_warn(notes, "--vm overrides -a: only the VMs that run already can be counted");
	return ks_tally_open(tally, &target, ks_wants_host(&args->capture.guest),
			     ks_wants_guest(&args->capture.guest), notes, err);
}

static int count(struct ks_cli *cli, struct ks_tally *tally, struct ks_workload *workload,
		 struct ks_error *err)
{
	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);

	KS_TRY(signal_fd);
	ks_tally_start(tally);
	ks_cli_show_notes(cli);
	if (!workload->pid && !cli->quiet)
		ks_cli_say("counting; stop with Ctrl-C");
	KS_TRY(ks_workload_start(workload, err));
	while (!ks_signals_say_stop(signal_fd) && !ks_workload_has_ended(workload) &&
	       (workload->pid || !ks_target_has_ended(&tally->target)))
		poll(&(struct pollfd){ .fd = signal_fd, .events = POLLIN }, 1, CHECK_MS);
	ks_tally_stop(tally);
	ks_tally_note_silence(tally, &cli->notes);
	ks_workload_note_failure(workload, &cli->notes);
	return 0;
}

int ks_cli_count(struct ks_cli *cli, const struct ks_count_args *args, struct ks_error *err)
{
	KS_SCOPED(ks_workload) workload = { 0 };
	KS_SCOPED(ks_tally) tally = { 0 };
	KS_SCOPED(ks_output_file) saved = { 0 };

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   args->output.json || args->output.csv, err));
	KS_TRY(open_tally(&tally, args, workload.pid, &cli->notes, err));
	ks_target_note_absent_cpus(&tally.target, &args->capture.target, &cli->notes);
	if (args->save) {
		KS_TRY(ks_tally_check_size(&tally, err));
		KS_TRY(ks_output_file_open(&saved, args->save, cli->inputs, err));
	}
	KS_TRY(count(cli, &tally, &workload, err));
	ks_cli_print(cli, &args->output, NULL, ks_tally_result(&tally));
	if (!args->save)
		return KS_EXIT_OK;
	if (fflush(stdout))
		return ks_fail(err, ks_errno(), "cannot write the result: %m");
	KS_TRY(ks_tally_save(&tally, saved.fd, args->save, cli->argv, err));
	if (workload.failed_at_once)
		return ks_output_file_commit_empty(&saved, "the command failed at once",
						   &cli->notes, err);
	return ks_output_file_commit(&saved, err);
}
