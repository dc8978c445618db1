#include "cli/live.h"

#include <malloc.h>
#include <stdio_ext.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/events/workload.h"
#include "cli/signals.h"
#include "cli/vm_views.h"
#include "live/live.h"
#include "output/json.h"
#include "tui/tui.h"

#define MIN_DELAY_NS (10 * KS_NS_PER_MS)
/* The first screen comes sooner than the others. */
#define FIRST_SCREEN_NS (500 * KS_NS_PER_MS)
/* glibc would raise its mmap threshold, and then never return the symbol tables of ended guests. */
#define MMAP_THRESHOLD_BYTES (256 << 10)

const struct ks_option ks_live_options[] = {
	KS_OPT(struct ks_live_args, delay_ns, .name = "delay", .letter = 'd', .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS, .preset = "1", .help = "time between refreshes"),
	KS_OPT(struct ks_live_args, iterations, .name = "iterations", .value = "N",
	       .help = "stop after N refreshes"),
	KS_OPT_USE(struct ks_live_args, output, ks_output_options),
	{ 0 },
};

const struct ks_option ks_live_filter_options[] = {
	KS_OPT_INCLUDE(ks_vm_filter_options, .pick = "--pid"),
	KS_OPT_INCLUDE(ks_vm_filter_options, .pick = "--vm",
		       .help = "only these VMs; with -a, also VMs of that name that start later"),
	KS_OPT_INCLUDE(ks_vm_filter_options, .pick = "--vcpu"),
	{ 0 },
};

const struct ks_option ks_meter_options[] = {
	KS_OPT_SCALAR(bool, .name = "all-cpus", .letter = 'a',
		      .help = "watch the whole host, which is the default even with a command"),
	KS_OPT_SCALAR(bool, .name = "no-bpf",
		      .help = "read every event through perf_event, instead of summing with BPF"),
	{ 0 },
};

enum ending {
	NOT_YET,
	WITH_TOTALS,
	AT_ONCE, /* the user has quit, the output is closed, or --iterations are done */
};

struct loop {
	struct ks_cli *cli;
	const struct ks_live_args *args;
	struct ks_live *live;
	struct ks_workload *workload;
	struct ks_view view;
	struct ks_tui *tui; /* NULL if results are printed */
	struct ks_vm_views vm_views;
	int signal_fd;
	size_t stdout_wait; /* its index in live->waits */
	uint64_t start_ns, interval_start_ns, due_ns, intervals;
	enum ending ending;
};

/* ---- Printing ---- */

static void stamp(struct ks_result *result, uint64_t start_ns, uint64_t end_ns, bool final)
{
	struct ks_section *top = ks_result_top(result);
	time_t now = time(NULL);
	char clock[16] = "";
	struct tm local;

	if (localtime_r(&now, &local))
		strftime(clock, sizeof(clock), "%T", &local);
	ks_section_heading(top, "%s %.2f s up to %s", final ? "Totals of the" : "The",
			   (double)(end_ns - start_ns) / KS_NS_PER_S, clock);
	ks_section_fact(top, "start_ns", NULL, KS_COUNT, ks_number(start_ns));
	ks_section_fact(top, "end_ns", NULL, KS_COUNT, ks_number(end_ns));
	ks_section_fact(top, "final", NULL, KS_BOOL, ks_number(final));
}

static int print(struct loop *loop, uint64_t start_ns, uint64_t end_ns, bool final,
		 struct ks_error *err)
{
	const struct ks_view *view = &loop->view;
	const struct ks_output_args *output = &loop->args->output;
	KS_AUTO(ks_result) result = view->result(view->context, &KS_WHOLE_SCOPE(view->first_level));

	stamp(result, start_ns, end_ns, final);
	if (loop->ending != NOT_YET)
		ks_cli_note_unmatched(loop->cli);
	if (output->json) {
		ks_result_add_warnings(result, &loop->cli->notes);
		ks_cli_show_notes(loop->cli);
		ks_render_json(stdout, result, true);
	} else {
		ks_cli_print(loop->cli, output, NULL, KS_TAKE(result));
		if (!final)
			putchar('\n');
	}
	if (!fflush(stdout) && !ferror(stdout))
		return 0;
	if (errno != EPIPE)
		return ks_fail(err, ks_errno(), "cannot write the result: %m");

	/* A reader such as `head` has had enough, which is no failure. */
	__fpurge(stdout);
	clearerr(stdout);
	loop->ending = AT_ONCE;
	return 0;
}

/* ---- The loop ---- */

static int end_interval(struct loop *loop, struct ks_error *err)
{
	uint64_t start_ns = loop->interval_start_ns, now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	bool cut_short = loop->ending != NOT_YET;

	if (++loop->intervals == loop->args->iterations && !cut_short)
		loop->ending = loop->workload->pid ? WITH_TOTALS : AT_ONCE;
	loop->interval_start_ns = now_ns;
	KS_TRY(ks_live_read(loop->live, loop->ending != NOT_YET, err));
	ks_live_accumulate(loop->live, loop->ending != NOT_YET);
	if (loop->tui) {
		ks_tui_refresh(loop->tui);
		return 0;
	}
	/* A partial last interval is printed only in JSON, where intervals add up to the totals. */
	return cut_short && !loop->args->output.json ? 0
						     : print(loop, start_ns, now_ns, false, err);
}

static void wait_and_check_end(struct loop *loop)
{
	struct ks_live *live = loop->live;

	ks_live_wait(live, KS_MIN(loop->due_ns, ks_vm_views_due_ns(&loop->vm_views)));
	if (live->waits.items[loop->stdout_wait].revents ||
	    (loop->tui && !ks_tui_take_keys(loop->tui)))
		loop->ending = AT_ONCE;
	else if (ks_signals_say_stop(loop->signal_fd))
		loop->ending = loop->tui ? AT_ONCE : WITH_TOTALS;
	else if (loop->workload->pid ? ks_workload_has_ended(loop->workload)
				     : ks_live_target_has_ended(live))
		loop->ending = WITH_TOTALS;
}

static bool interval_is_due(struct loop *loop)
{
	return ks_live_take_due(&loop->due_ns, loop->args->delay_ns) &&
	       (!loop->tui || !ks_tui_is_paused(loop->tui));
}

static int watch(struct loop *loop, struct ks_error *err)
{
	while (loop->ending == NOT_YET) {
		wait_and_check_end(loop);
		if (loop->ending == AT_ONCE)
			break;
		KS_TRY(ks_live_work(loop->live, err));
		if (loop->ending != NOT_YET || interval_is_due(loop))
			KS_TRY(end_interval(loop, err));
		if (loop->tui)
			ks_vm_views_work(&loop->vm_views, loop->tui);
		else
			ks_cli_show_notes(loop->cli);
	}
	return 0;
}

static int run(struct loop *loop, const struct ks_live_command *command, struct ks_error *err)
{
	uint64_t first_ns = loop->args->delay_ns;
	struct ks_meter *meter;

	KS_TRY(ks_live_find_target(loop->live, command->all_cpus, loop->workload->pid, err));
	KS_TRY(ks_live_add(loop->live, command->meter, command->meter_options, &meter, err));
	loop->view = ks_meter_view(meter, command->title);
	ks_live_wake_on(loop->live, loop->signal_fd, POLLIN);
	/* Even with no events asked for, poll() tells when the reader of a pipe has gone. */
	loop->stdout_wait = ks_live_wake_on(loop->live, STDOUT_FILENO, 0);
	loop->start_ns = loop->interval_start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	if (!loop->live->wants_totals) {
		loop->vm_views =
			(struct ks_vm_views){ loop->live, .delay_ns = loop->args->delay_ns };
		KS_TRY(ks_tui_open(&loop->view, &loop->cli->notes,
				   command->opens_vm_views ? ks_vm_views_links(&loop->vm_views)
							   : NULL,
				   &loop->tui, err));
		ks_live_wake_on(loop->live, STDIN_FILENO, POLLIN);
		first_ns = KS_MIN(first_ns, FIRST_SCREEN_NS);
	} else {
		ks_cli_show_notes(loop->cli);
	}
	loop->due_ns = loop->start_ns + first_ns;

	int ret = ks_workload_start(loop->workload, err) ?: watch(loop, err);

	ks_tui_free(KS_TAKE(loop->tui));
	if (ret || loop->ending != WITH_TOTALS)
		return ret;
	ks_workload_note_failure(loop->workload, &loop->cli->notes);
	meter->shows_totals = true;
	return print(loop, loop->start_ns, loop->interval_start_ns, true, err);
}

void ks_cli_prepare_long_run(struct ks_cli *cli)
{
	mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
	cli->is_live = true;
	cli->notes.few_details = !cli->verbose;
}

int ks_cli_live(struct ks_cli *cli, const struct ks_live_args *args,
		const struct ks_live_command *command, struct ks_error *err)
{
	KS_SCOPED(ks_workload) workload = { 0 };

	if (args->delay_ns < MIN_DELAY_NS || args->delay_ns > INT64_MAX)
		return ks_fail(err, -EINVAL, "-d takes a time of at least 0.01 seconds");
	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   args->output.json || args->output.csv, err));

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);
	/* The user's command would write over the terminal interface, so results are printed. */
	KS_SCOPED(ks_live)
	live = { .notes = &cli->notes,
		 .filter = command->filter,
		 .no_bpf = command->no_bpf,
		 .wants_totals = workload.pid || !ks_cli_wants_tui(&args->output) };

	KS_TRY(signal_fd);
	if (command->command_pid)
		*command->command_pid = workload.pid;
	ks_cli_prepare_long_run(cli);
	return run(&(struct loop){ cli, args, &live, &workload, .signal_fd = signal_fd }, command,
		   err);
}
