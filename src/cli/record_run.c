#include "cli/record_run.h"

#include "base/clock.h"
#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "cli/signals.h"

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
		.argv = cli->argv,
	};
	return ks_check_symbol_options(&args->guest.symbols, err);
}

struct ks_record_run ks_record_run_of(struct ks_cli *cli, const struct ks_record_args *args,
				      const struct ks_record_plan *plan)
{
	return (struct ks_record_run){ cli, args, *plan, .live.notes = &cli->notes,
				       .signal_fd = -1 };
}

void ks_record_run_fini(struct ks_record_run *run)
{
	ks_auto_close(&run->signal_fd);
	ks_live_fini(&run->live);
	ks_workload_fini(&run->workload);
}

int ks_record_run_open(struct ks_record_run *run, bool owns_stdout, struct ks_error *err)
{
	struct ks_cli *cli = run->cli;
	struct ks_meter *meter;

	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&run->workload, cli->operands.items, owns_stdout, err));
	run->signal_fd = ks_signals_open(err);
	KS_TRY(run->signal_fd);
	KS_TRY(ks_cli_fill_plan(cli, run->args, &run->plan, err));
	run->plan.options.target.command_pid = run->workload.pid;
	KS_TRY(ks_live_add(&run->live, &ks_recorder_meter, &run->plan, &meter, err));
	run->recorder = meter->recorder;
	return 0;
}

static bool goes_on(struct ks_record_run *run, uint64_t until_ns)
{
	return !run->is_over && !ks_workload_has_ended(&run->workload) &&
	       (run->workload.pid || !ks_recorder_target_is_gone(run->recorder)) &&
	       ks_clock_ns(CLOCK_MONOTONIC) < until_ns;
}

int ks_record_run_until(struct ks_record_run *run, uint64_t until_ns, struct ks_error *err)
{
	KS_TRY(ks_workload_start(&run->workload, err));
	ks_live_wake_on(&run->live, run->signal_fd, POLLIN);
	while (goes_on(run, until_ns)) {
		ks_live_wait(&run->live, until_ns);

		struct ks_signals signals = ks_signals_read(run->signal_fd);

		KS_TRY(ks_live_work(&run->live, err));
		KS_TRY(run->after_round(run, signals.has_usr2, err));
		ks_cli_show_notes(run->cli);
		run->is_over |= signals.say_stop;
	}
	KS_TRY(ks_recorder_finish(run->recorder, err));
	ks_workload_note_failure(&run->workload, &run->cli->notes);
	return 0;
}

uint64_t ks_record_run_samples(const struct ks_record_run *run)
{
	const struct ks_session *session = ks_stream_session(ks_recorder_stream(run->recorder));

	return ks_recording_stats(session->recording)->records[PERF_RECORD_SAMPLE];
}

/* If the user's own command is the target, it need not start a VM. */
bool ks_record_run_lacks_vm(const struct ks_record_run *run)
{
	return run->plan.needs_vm && !ks_recorder_vm_activity(run->recorder).any_vm &&
	       !ks_recorder_target(run->recorder)->starts_at_exec;
}

int ks_record_run_explain_no_vm(const struct ks_record_run *run, struct ks_error *err)
{
	struct ks_recorder *recorder = run->recorder;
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

void ks_record_run_announce(const struct ks_record_run *run, const char *doing)
{
	if (!run->workload.pid && !run->cli->quiet)
		ks_cli_say("%s%s; stop with Ctrl-C", doing,
			   ks_record_run_lacks_vm(run) ? ", though no VM runs yet" : "");
}
