#include "analysis/why/findings.h"
#include "cli/options/exit_options.h"
#include "cli/reading.h"

struct stat_report_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
	struct ks_exits_options exits;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct stat_report_args, input, ks_input_options),
	KS_OPT_USE(struct stat_report_args, exits, ks_exit_options),
	KS_OPT(struct stat_report_args, exits.slowest, .name = "slowest", .value = "N",
	       .help = "list the longest exits, without idle halts"),
	KS_OPT(struct stat_report_args, exits.interval_ns, .name = "interval", .value = "SECONDS",
	       .unit = KS_UNIT_SECONDS,
	       .help = "also show the counts over time, in intervals of this length"),
	KS_OPT_USE(struct stat_report_args, filter, ks_vm_filter_options),
	KS_OPT_USE(struct stat_report_args, output, ks_output_options),
	KS_OPT_USE(struct stat_report_args, input.guest, ks_default_file_options),
	KS_OPT_USE(struct stat_report_args, input.guest, ks_recorded_guest_options),
	{ 0 },
};

struct exit_report {
	struct ks_machines *machines;
	struct ks_exits *exits;
	struct ks_findings findings; /* it watches only a recording that has more than exits */
};

static void exit_report_fini(struct exit_report *report)
{
	ks_findings_fini(&report->findings);
	ks_exits_free(report->exits);
}

static struct ks_result *result_for(void *context, const struct ks_scope *scope)
{
	struct exit_report *report = context;
	struct ks_result *result = ks_exits_scoped(report->exits, scope);
	const struct ks_exit_loads *loads = ks_exits_loads(report->exits);

	if (report->findings.analyses.session)
		return ks_findings_add(&report->findings, scope, result);
	return loads ? ks_findings_add_of_exits(loads, report->machines, scope, result) : result;
}

/* Histograms and lists of single exits are read best as text, all at once. */
static bool wants_tui(const struct stat_report_args *args)
{
	const struct ks_exits_options *exits = &args->exits;

	return !exits->histogram && !exits->slowest && !exits->duration_ns && !exits->interval_ns &&
	       ks_cli_wants_tui(&args->output);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_report_args *args = parsed;
	struct ks_exits_options wanted = args->exits;
	KS_AUTO(ks_session) session = NULL;
	KS_SCOPED(exit_report) report = { 0 };

	wanted.filter = &args->filter;
	wanted.for_scopes = wants_tui(args);
	KS_TRY(ks_exits_options_check(&wanted, err));
	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	report.machines = session->machines;
	KS_TRY(ks_exits_new(session, &wanted, &report.exits, err));
	ks_session_observe(session, ks_exits_observer(report.exits));
	if (ks_header_find_tracepoint(session->header, "sched", "sched_switch"))
		ks_findings_watch(&report.findings, session, &args->filter);
	ks_session_run(session);
	if (wanted.for_scopes)
		return ks_cli_browse(cli, session,
				     &(struct ks_view){ "stat report", KS_LEVEL_ROWS, result_for,
							.context = &report },
				     err);
	return ks_cli_print(cli, &args->output, session,
			    result_for(&report, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS)));
}

const struct ks_command ks_cmd_stat_report = {
	.name = "stat report",
	.summary = "count and time a recording's exits",
	.topic = KS_TOPIC_EXITS,
	.examples = {
		{ "which exits cost the most time", "kvmscope stat report --key time" },
		{ "the I/O ports that one VM uses", "kvmscope stat report --event ioport -p 4321" },
		{ "the guest functions and devices behind the exits",
		  "kvmscope stat report --by guest-sym,cause" },
		{ "the guest processes behind the exits", "kvmscope stat report --by guest-comm" },
		{ "the ten longest exits, and what held them up",
		  "kvmscope stat report --slowest 10" },
	},
	.options = options,
	.rules = ks_exit_rules,
	.args_size = sizeof(struct stat_report_args),
	.filter_end = KS_FILTER_IN(struct stat_report_args, filter),
	.run = run,
};
