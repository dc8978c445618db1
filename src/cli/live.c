#include "cli/live.h"

#include <malloc.h>
#include <poll.h>
#include <stdio_ext.h>

#include "base/clock.h"
#include "base/file.h"
#include "capture/record/recorder.h"
#include "cli/browse.h"
#include "cli/signals.h"
#include "output/json.h"
#include "tui/tui.h"

#define MIN_DELAY_NS (10 * KS_NS_PER_MS)
/* The first screen comes sooner than the others. */
#define FIRST_SCREEN_NS (500 * KS_NS_PER_MS)
/* Left to itself, glibc raises this, and then keeps the symbol tables of guests that have ended. */
#define MMAP_THRESHOLD_BYTES (256 << 10)

const struct ks_option ks_live_options[] = {
	KS_OPT(struct ks_live_args, delay_ns, .name = "delay", .letter = 'd', .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS, .preset = "1", .help = "time between refreshes"),
	KS_OPT(struct ks_live_args, iterations, .name = "iterations", .value = "N",
	       .help = "stop after so many refreshes"),
	KS_OUTPUT_OPTIONS(struct ks_live_args, output),
	{ 0 },
};

enum ending {
	NOT_YET,
	WITH_TOTALS,
	AT_ONCE, /* nobody wants more, or can take it */
};

struct loop {
	struct ks_cli *cli;
	const struct ks_live_args *args;
	const struct ks_live_source *source;
	struct ks_workload *workload;
	struct ks_tui *tui; /* NULL if results are printed */
	int signal_fd, source_fd;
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

static void print_json(struct ks_cli *cli, struct ks_result *result)
{
	ks_result_add_warnings(result, &cli->notes);
	ks_cli_show_notes(cli);
	ks_render_json(stdout, result, true);
}

static int print(struct loop *loop, uint64_t start_ns, uint64_t end_ns, bool final,
		 struct ks_error *err)
{
	const struct ks_view *view = &loop->source->view;
	const struct ks_output_args *output = &loop->args->output;
	KS_AUTO(ks_result)
	result = loop->source->printed
			 ? loop->source->printed(view->context)
			 : view->result(view->context, &KS_WHOLE_SCOPE(view->first_level));

	stamp(result, start_ns, end_ns, final);
	if (loop->ending != NOT_YET)
		ks_cli_note_unmatched(loop->cli);
	if (output->json)
		print_json(loop->cli, result);
	else
		ks_cli_finish(loop->cli, output, NULL, result);
	if (!output->json && !final)
		putchar('\n');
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
	const struct ks_live_source *source = loop->source;
	uint64_t start_ns = loop->interval_start_ns, now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	bool cut_short = loop->ending != NOT_YET;

	if (++loop->intervals == loop->args->iterations && !cut_short)
		loop->ending = loop->workload->pid ? WITH_TOTALS : AT_ONCE;
	loop->interval_start_ns = now_ns;
	KS_TRY(source->end_interval(source->view.context, loop->ending != NOT_YET, err));
	if (loop->tui) {
		ks_tui_refresh(loop->tui);
		return 0;
	}
	/* For a script the intervals add up to the totals. People need not see the remainder. */
	return cut_short && !loop->args->output.json ? 0
						     : print(loop, start_ns, now_ns, false, err);
}

static void wait_for_news(struct loop *loop)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t left_ms =
		(loop->due_ns - KS_MIN(now_ns, loop->due_ns) + KS_NS_PER_MS - 1) / KS_NS_PER_MS;
	struct pollfd waits[] = { { .fd = STDOUT_FILENO },
				  { .fd = loop->signal_fd, .events = POLLIN },
				  { .fd = loop->source_fd, .events = POLLIN },
				  { .fd = loop->tui ? STDIN_FILENO : -1, .events = POLLIN } };
	const struct ks_live_source *source = loop->source;

	poll(waits, KS_ARRAY_LEN(waits), (int)KS_MIN(left_ms, KS_ROUND_MS));
	if (waits[0].revents || (loop->tui && !ks_tui_take_keys(loop->tui)))
		loop->ending = AT_ONCE;
	else if (ks_signals_say_stop(loop->signal_fd))
		loop->ending = loop->tui ? AT_ONCE : WITH_TOTALS;
	else if (loop->workload->pid ? ks_workload_has_ended(loop->workload)
				     : source->is_over && source->is_over(source->view.context))
		loop->ending = WITH_TOTALS;
}

/* Keeps to the beat, and leaves out the beats that were missed. */
static bool take_beat(struct loop *loop)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC), delay_ns = loop->args->delay_ns;

	if (now_ns < loop->due_ns)
		return false;
	loop->due_ns = now_ns - (now_ns - loop->due_ns) % delay_ns + delay_ns;
	return !loop->tui || !ks_tui_is_paused(loop->tui);
}

static int watch(struct loop *loop, struct ks_error *err)
{
	while (loop->ending == NOT_YET) {
		wait_for_news(loop);
		if (loop->ending == AT_ONCE)
			break;
		KS_TRY(loop->source->work(loop->source->view.context, err));
		if (loop->ending != NOT_YET || take_beat(loop))
			KS_TRY(end_interval(loop, err));
		if (!loop->tui)
			ks_cli_show_notes(loop->cli);
	}
	return 0;
}

static int run(struct loop *loop, struct ks_error *err)
{
	const struct ks_live_source *source = loop->source;
	uint64_t first_ns = loop->args->delay_ns;

	KS_TRY(source->start(source->view.context, loop->workload, err));
	loop->source_fd = source->fd(source->view.context);
	loop->start_ns = loop->interval_start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	/* A command of the user's would share the screen. */
	if (!loop->workload->pid && ks_cli_wants_tui(&loop->args->output)) {
		KS_TRY(ks_tui_open(&source->view, &loop->cli->notes, &loop->tui, err));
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
	source->show_totals(source->view.context);
	return print(loop, loop->start_ns, loop->interval_start_ns, true, err);
}

bool ks_cli_live_may_total(const struct ks_cli *cli, const struct ks_live_args *args,
			   bool has_target)
{
	return has_target || cli->operands.len || !ks_cli_wants_tui(&args->output);
}

void ks_cli_prepare_long_run(struct ks_cli *cli)
{
	mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
	cli->is_live = true;
	cli->notes.few_details = !cli->verbose;
}

int ks_cli_live(struct ks_cli *cli, const struct ks_live_args *args,
		const struct ks_live_source *source, struct ks_error *err)
{
	KS_SCOPED(ks_workload) workload = { 0 };

	if (args->delay_ns < MIN_DELAY_NS || args->delay_ns > INT64_MAX)
		return ks_fail(err, -EINVAL, "-d takes a time from 0.01 seconds up");
	if (cli->operands.len)
		KS_TRY(ks_workload_prepare(&workload, cli->operands.items,
					   args->output.json || args->output.csv, err));

	KS_AUTO_CLOSE int signal_fd = ks_signals_open(err);

	KS_TRY(signal_fd);
	ks_cli_prepare_long_run(cli);
	return run(&(struct loop){ cli, args, source, &workload, .signal_fd = signal_fd }, err);
}
