#include <poll.h>
#include <stdio.h>

#include "base/file.h"
#include "capture/events/tally.h"
#include "capture/events/workload.h"
#include "cli/options/record_options.h"
#include "cli/output_file.h"
#include "cli/signals.h"

/* How soon the end of a target is noticed that is no child of ours. */
#define CHECK_MS 100

struct stat_args {
	struct ks_target_spec target;
	struct ks_strings events;
	const char *save;
	struct ks_guest_args guest;
	struct ks_output_args output;
};

static const struct ks_option options[] = {
	KS_OPT(struct stat_args, events, .name = "event", .letter = 'e', .value = "EVENT,...",
	       .whole = true, .help = "count these, such as instructions or 'kvm:*'"),
	KS_TARGET_OPTIONS(struct stat_args, target),
	KS_OPT(struct stat_args, target.no_inherit, .name = "no-inherit", .letter = 'i',
	       .help = "leave out the tasks that the target starts"),
	KS_OPT(struct stat_args, save, .name = "save", .value = "FILE",
	       .help = "also write the counts for `perf stat report`"),
	KS_PRINTING_OPTIONS(struct stat_args, output),
	KS_OPT(struct stat_args, guest.guest, .name = "guest",
	       .help = "count in the guests (default); --no-guest counts only with --host"),
	KS_OPT(struct stat_args, guest.host, .name = "host",
	       .help = "count in the host too; with --no-guest, only there"),
	{ .kind = KS_OPTION_GROUP, .group = ks_unused_perf_options },
	{ 0 },
};

static int open_tally(struct ks_tally *tally, const struct stat_args *args, int32_t command_pid,
		      struct ks_notes *notes, struct ks_error *err)
{
	struct ks_target_spec target = args->target;

	KS_VEC_FOR_EACH(text, &args->events)
		KS_TRY(ks_event_list_parse(&tally->events, *text, err));
	if (!args->events.len)
		ks_tally_add_default_events(&tally->events);
	target.command_pid = command_pid;
	if (target.all_cpus && target.vms.len)
		ks_warn(notes, "--vm overrides -a: only the VMs that run already can be counted");
	return ks_tally_open(tally, &target, ks_wants_host(&args->guest),
			     ks_wants_guest(&args->guest), notes, err);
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

static bool names_target(const struct ks_target_spec *target)
{
	return target->all_cpus || target->pids.len || target->tids.len || target->cpus.len ||
	       target->vms.len;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_args *args = parsed;
	KS_SCOPED(ks_workload) workload = { 0 };
	KS_SCOPED(ks_tally) tally = { 0 };
	KS_SCOPED(ks_output_file) saved = { 0 };

	if (!cli->operands.len && !names_target(&args->target))
		return ks_fail(
			err, -EINVAL,
			"name a command or a target to count; for exits by reason, use `stat "
			"live`, `stat record` or `stat report`");
	if (args->save && ks_path_is_stdout(args->save))
		return ks_fail(err, -EINVAL, "standard output has the counts; give --save a file");
	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   args->output.json || args->output.csv, err));
	KS_TRY(open_tally(&tally, args, workload.pid, &cli->notes, err));
	ks_target_note_absent_cpus(&tally.target, &args->target, &cli->notes);
	if (args->save) {
		KS_TRY(ks_tally_check_size(&tally, err));
		KS_TRY(ks_output_file_open(&saved, args->save, cli->inputs, err));
	}
	KS_TRY(count(cli, &tally, &workload, err));

	KS_AUTO(ks_result) result = ks_tally_result(&tally);

	ks_cli_finish(cli, &args->output, NULL, result);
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

static const char *const examples[] = {
	"what the guests execute in five seconds",
	"kvmscope stat -a -e cycles,instructions sleep 5",
	"each of KVM's events in one VM, until Ctrl-C",
	"kvmscope stat --vm web -e 'kvm:*'",
	NULL,
};

const struct ks_command ks_cmd_stat = {
	.name = "stat",
	.summary = "count events, in guests unless told otherwise",
	.topic = KS_TOPIC_EXITS,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct stat_args),
	.run = run,
};
