#include "cli/recording.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "capture/vms.h"
#include "capture/workload.h"
#include "cli/signals.h"
#include "cli/values.h"

#define MAX_RING_PAGES ((uint64_t)1 << 20)

static int parse_ring_pages(void *member, const char *text, struct ks_error *err)
{
	uint64_t count, page = (uint64_t)getpagesize();
	size_t *pages = member;

	if (!ks_parse_u64(text, 10, &count))
		count = ks_parse_quantity(text, KS_UNIT_SIZE, &count) ? (count + page - 1) / page
								      : 0;
	if (!count || count > MAX_RING_PAGES)
		return ks_fail(err, -EINVAL, "'%s' is not a number of pages, or a size up to 4G",
			       text);
	for (*pages = 1; *pages < count;)
		*pages *= 2;
	return 0;
}

const struct ks_option ks_record_options[] = {
	KS_OPT(struct ks_record_args, all_cpus, .name = "all-cpus", .letter = 'a',
	       .help = "record the whole host; the default without -p or a command"),
	KS_OPT(struct ks_record_args, pids, .name = "pid", .letter = 'p', .value = "PID,...",
	       .help = "record these processes, such as a VM's VMM"),
	KS_OPT(struct ks_record_args, events, .name = "event", .letter = 'e', .value = "EVENT,...",
	       .whole = true, .help = "record these, such as cycles, cpu-clock or kvm:kvm_exit"),
	KS_OPT(struct ks_record_args, output, .name = "output", .letter = 'o', .value = "FILE",
	       .help = "where to write; - is standard output"),
	KS_OPT(struct ks_record_args, output, .name = "input", .letter = 'i', .value = "FILE",
	       .only_before = true),
	KS_OPT_CUSTOM(struct ks_record_args, ring_pages, parse_ring_pages, .name = "mmap-pages",
		      .letter = 'm', .value = "PAGES",
		      .help = "each CPU's buffer; also as a size: 8M"),
	/* What these ask for is always done. */
	KS_OPT(struct ks_record_args, ignored, .name = "raw-samples", .letter = 'R'),
	KS_OPT(struct ks_record_args, ignored, .name = "force", .letter = 'f'),
	KS_GUEST_OPTIONS(struct ks_record_args, guest),
	{ 0 },
};

static bool any_vm_runs(const struct ks_ints *among)
{
	KS_SCOPED(ks_ints) pids = { 0 };

	ks_find_vm_pids(&pids);
	KS_VEC_FOR_EACH(pid, &pids)
		if (!among->len || ks_ints_contain(among, *pid))
			return true;
	return false;
}

static void notice_vm(void *context, const struct ks_event *ev)
{
	if (ev->type != PERF_RECORD_SAMPLE)
		return;

	const struct ks_tracepoint *tracepoint = ev->attr->tracepoint;
	bool *saw_vm = context;

	*saw_vm = *saw_vm || ks_event_cpumode(ev) >= PERF_RECORD_MISC_GUEST_KERNEL ||
		  (tracepoint && ks_starts_with(tracepoint->system, "kvm"));
}

static int no_vm(const struct ks_record_args *args, struct ks_error *err)
{
	if (access("/dev/kvm", F_OK))
		return ks_fail(err, -ENODEV,
			       "no VM ran, and there is no /dev/kvm; run this on a KVM "
			       "host, or load kvm_intel or kvm_amd");
	if (args->pids.len)
		return ks_fail(err, -ESRCH, "process %d ran no VM; give -p the pid of a VMM",
			       args->pids.items[0]);
	return ks_fail(err, -ESRCH,
		       "no VM was running, so the recording holds nothing of a guest; "
		       "start one and record again");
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
	}
	return 0;
}

static void sum_up(struct ks_cli *cli, const struct ks_stream *stream, const char *output,
		   const struct ks_workload *workload)
{
	const struct ks_session *session = ks_stream_session(stream);

	ks_session_note_faults(session);
	if (workload->ended && WIFEXITED(workload->status) && WEXITSTATUS(workload->status))
		ks_warn(&cli->notes, "%s ended with status %d", workload->program,
			WEXITSTATUS(workload->status));
	ks_cli_show_notes(cli);
	if (!cli->quiet)
		ks_cli_say("wrote %" PRIu64 " samples, %.1f MB, to %s",
			   ks_recording_stats(session->recording)->records[PERF_RECORD_SAMPLE],
			   (double)ks_stream_size(stream) / 1e6, output);
}

static int record(struct ks_cli *cli, const struct ks_record_args *args,
		  const struct ks_record_plan *plan, const struct ks_record_options *options,
		  struct ks_workload *workload, struct ks_error *err)
{
	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);
	KS_AUTO(ks_recorder) recorder = NULL;
	/* A command of the user's may well be meant to start no VM. */
	bool saw_vm = !plan->needs_vm || options->starts_at_exec || any_vm_runs(&options->pids);

	KS_TRY(signal_fd);
	KS_TRY(ks_recorder_open(options, &cli->notes, &recorder, err));
	if (!saw_vm)
		ks_stream_observe(ks_recorder_stream(recorder),
				  (struct ks_observer){ notice_vm, &saw_vm });
	if (plan->prepare)
		KS_TRY(plan->prepare(recorder, plan->context, err));
	KS_TRY(ks_recorder_start(recorder, err));
	ks_cli_show_notes(cli);
	if (!workload->pid && !cli->quiet)
		ks_cli_say("recording%s; stop with Ctrl-C",
			   saw_vm ? "" : ", though no VM runs yet");

	int started = ks_workload_start(workload, err);

	if (!started)
		KS_TRY(run_until_stopped(cli, recorder, workload, signal_fd, err));
	KS_TRY(ks_recorder_finish(recorder, err));
	KS_TRY(started);
	if (!saw_vm && !any_vm_runs(&options->pids))
		return no_vm(args, err);
	sum_up(cli, ks_recorder_stream(recorder), options->output, workload);
	return KS_EXIT_OK;
}

static int list_events(struct ks_event_list *events, const struct ks_record_args *args,
		       const struct ks_record_plan *plan, struct ks_error *err)
{
	if (plan->add_events)
		KS_TRY(plan->add_events(events, plan->context, err));
	KS_VEC_FOR_EACH(text, &args->events)
		KS_TRY(ks_event_list_parse(events, *text, err));
	if (!events->specs.len)
		ks_event_list_add_default(events);
	return 0;
}

int ks_cli_record(struct ks_cli *cli, const struct ks_record_args *args,
		  const struct ks_record_plan *plan, struct ks_error *err)
{
	KS_SCOPED(ks_event_list) events = { 0 };
	KS_SCOPED(ks_workload) workload = { 0 };
	struct ks_record_options options = {
		.events = &events,
		.pids = args->pids,
		.host = ks_wants_host(&args->guest),
		.guest = ks_wants_guest(&args->guest),
		.frequency_hz = plan->frequency_hz,
		.period = plan->period,
		.call_chains = plan->call_chains,
		.ring_pages = args->ring_pages,
		.symbols = args->guest.symbols,
		.output = args->output ?: plan->default_output ?: ks_default_file(&args->guest),
		.argv = cli->argv,
	};

	if (args->all_cpus && args->pids.len)
		ks_warn(&cli->notes, "-p overrides -a, as in perf");
	KS_TRY(ks_check_symbol_options(&options.symbols, err));
	KS_TRY(list_events(&events, args, plan, err));
	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   ks_path_is_stdout(options.output), err));
	if (workload.pid && !args->all_cpus && !args->pids.len) {
		options.pids = (struct ks_ints){ &workload.pid, 1, 1 };
		options.starts_at_exec = true;
	}
	return record(cli, args, plan, &options, &workload, err);
}
