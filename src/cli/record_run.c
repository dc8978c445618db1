#include "cli/record_run.h"

#include <sched.h>
#include <sys/sysmacros.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/host/diagnosis.h"
#include "capture/record/aux_trace.h"
#include "cli/options/aux_options.h"
#include "cli/signals.h"

int ks_cli_fill_plan(const struct ks_cli *cli, const struct ks_record_args *args,
		     struct ks_record_plan *plan, struct ks_error *err)
{
	if (args->frequency_hz && args->period)
		return ks_fail(err, -EINVAL, "choose one of -F and -c");
	if (args->only_kernel_frames && (args->only_user_frames || args->dump_bytes))
		return ks_fail(err, -EINVAL,
			       "--kernel-callchains leaves out the programs' frames; drop %s",
			       args->dump_bytes ? "--call-graph dwarf" : "--user-callchains");
	plan->events = args->events;
	plan->scope = args->scope;
	plan->options = (struct ks_record_options){
		.target = args->target,
		.host = ks_wants_host(&args->guest),
		.guest = ks_wants_guest(&args->guest),
		.frequency_hz = args->frequency_hz,
		.period = args->period,
		.strict_frequency = args->strict_frequency,
		.delay_ns = args->delay_ns,
		.only_user_frames = args->only_user_frames,
		.only_kernel_frames = args->only_kernel_frames,
		.call_chains = args->call_chains || plan->call_chains,
		.dump_bytes = args->dump_bytes,
		.ring_pages = args->ring_pages,
		.content = args->content,
		.aux = args->aux,
		.symbols = args->guest.symbols,
		.argv = cli->argv,
	};
	plan->options.target.no_inherit |= args->per_thread;
	plan->options.content.switches = args->switch_events.on;
	plan->options.aux.no_switches = args->switch_events.given && !args->switch_events.on;
	return ks_check_symbol_options(&args->guest.symbols, err);
}

struct ks_record_run ks_record_run_of(struct ks_cli *cli, const struct ks_record_args *args,
				      const struct ks_record_plan *plan)
{
	return (struct ks_record_run){ cli, args, *plan,
				       .live = { .notes = &cli->notes, .no_bpf = args->no_bpf },
				       .signal_fd = -1 };
}

void ks_record_run_fini(struct ks_record_run *run)
{
	ks_auto_close(&run->signal_fd);
	ks_live_fini(&run->live);
	ks_workload_fini(&run->workload);
}

/* The command has been forked, and keeps its own policy. */
static int raise_priority(uint64_t priority, struct ks_error *err)
{
	if (priority > (uint64_t)sched_get_priority_max(SCHED_FIFO))
		return ks_fail(err, -EINVAL, "--realtime takes a priority from 1 to 99");
	if (priority && sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ (int)priority }))
		return ks_fail(err, ks_errno(),
			       "cannot run at a real-time priority: %m; leave out --realtime");
	return 0;
}

int ks_record_run_open(struct ks_record_run *run, bool owns_stdout, struct ks_error *err)
{
	struct ks_cli *cli = run->cli;
	struct ks_meter *meter;

	ks_aux_set_environment(&run->args->events);
	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&run->workload, cli->operands.items, owns_stdout, err));
	run->signal_fd = ks_signals_open(err);
	KS_TRY(run->signal_fd);
	KS_TRY(ks_cli_fill_plan(cli, run->args, &run->plan, err));
	run->plan.options.target.command_pid = run->workload.pid;
	KS_TRY(ks_live_add(&run->live, &ks_recorder_meter, &run->plan, &meter, err));
	run->recorder = meter->recorder;
	if (ks_recorder_aux_trace(run->recorder) && ks_series_keeps_window(&run->args->series))
		return ks_fail(
			err, -EINVAL,
			"--keep and --overwrite cannot hold a trace; keep its latest part with -S");
	if (run->args->per_thread && ks_target_is_system_wide(ks_recorder_target(run->recorder)))
		ks_warn(&cli->notes, "--per-thread has no effect where all tasks are recorded");
	return raise_priority(run->args->priority, err);
}

static bool goes_on(struct ks_record_run *run, uint64_t until_ns)
{
	return !run->is_over && !ks_workload_has_ended(&run->workload) &&
	       (run->workload.pid || !ks_recorder_target_is_gone(run->recorder)) &&
	       ks_clock_ns(CLOCK_MONOTONIC) < until_ns;
}

/*
 * A delayed recorder starts at once, and only samples late. One for vCPUs' time starts late as a
 * whole, since the states of threads and the totals that it reads first must be fresh.
 */
int ks_record_run_start(struct ks_record_run *run, struct ks_error *err)
{
	if (!run->args->delay_ns || !ks_recorder_traces_scheduler(run->recorder))
		return ks_recorder_start(run->recorder, err);
	KS_TRY(ks_workload_start(&run->workload, err));
	run->begin_ns = ks_clock_ns(CLOCK_MONOTONIC) + run->args->delay_ns;
	while (goes_on(run, run->begin_ns)) {
		ks_signals_wait(run->signal_fd, -1, run->begin_ns);
		run->is_over = ks_signals_say_stop(run->signal_fd);
	}
	return ks_recorder_start(run->recorder, err);
}

/* Returns when the delay will be over, or UINT64_MAX once it is. */
static uint64_t begin_if_due(struct ks_record_run *run)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	run->begin_ns = run->begin_ns ?: now_ns + run->args->delay_ns;
	if (now_ns < run->begin_ns)
		return run->begin_ns;
	if (!ks_recorder_is_sampling(run->recorder))
		ks_recorder_begin_sampling(run->recorder);
	return UINT64_MAX;
}

int ks_record_run_until(struct ks_record_run *run, uint64_t until_ns, struct ks_error *err)
{
	KS_TRY(ks_workload_start(&run->workload, err));
	ks_live_wake_on(&run->live, run->signal_fd, POLLIN);
	while (goes_on(run, until_ns)) {
		uint64_t begin_ns = begin_if_due(run);

		ks_live_wait(&run->live, KS_MIN(begin_ns, until_ns));

		struct ks_signals signals = ks_signals_read(run->signal_fd);

		if (signals.has_usr2)
			ks_aux_trace_request_snapshot(ks_recorder_aux_trace(run->recorder));
		KS_TRY(ks_live_work(&run->live, err));
		KS_TRY(run->after_round(run, signals.has_usr2, err));
		ks_cli_show_notes(run->cli);
		run->is_over |= signals.say_stop;
	}
	if (run->args->delay_ns && !ks_recorder_is_sampling(run->recorder))
		ks_warn(&run->cli->notes, "the run ended before --delay was over");
	KS_TRY(ks_recorder_finish(run->recorder, err));
	ks_workload_note_failure(&run->workload, &run->cli->notes);
	return 0;
}

uint64_t ks_record_run_samples(const struct ks_record_run *run)
{
	return ks_stream_samples(ks_recorder_stream(run->recorder));
}

/* If the user's own command is the target, it need not start a VM. */
bool ks_record_run_lacks_vm(const struct ks_record_run *run)
{
	return run->plan.needs_vm && !ks_recorder_vm_activity(run->recorder).any_vm &&
	       !ks_recorder_target(run->recorder)->starts_at_exec;
}

static int explain_no_vm(const struct ks_record_run *run, struct ks_error *err)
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

static bool is_null_device(const char *path)
{
	struct stat info;

	return path && !stat(path, &info) && S_ISCHR(info.st_mode) && info.st_rdev == makedev(1, 3);
}

int ks_record_run_explain_no_vm(const struct ks_record_run *run, struct ks_error *err)
{
	int ret = explain_no_vm(run, err);

	/* Scripts, and perf's own tests, ask in this way whether they may record at all. */
	if (!run->may_be_probe || !is_null_device(run->args->output))
		return ret;
	ks_warn(&run->cli->notes, "%s", err->msg);
	return 0;
}

void ks_record_run_announce(const struct ks_record_run *run, const char *doing)
{
	if (!run->workload.pid && !run->cli->quiet)
		ks_cli_say("%s%s; stop with Ctrl-C", doing,
			   ks_record_run_lacks_vm(run) ? ", though no VM runs yet" : "");
}
