#include "analysis/report/report.h"
#include "analysis/profile/missing_tasks.h"
#include "analysis/profile/off_cpu.h"
#include "analysis/records/info.h"
#include "analysis/records/preamble.h"
#include "cli/listing.h"
#include "cli/options/off_cpu_options.h"
#include "cli/options/perf_leftovers.h"
#include "cli/options/profile_options.h"
#include "cli/reading.h"

struct report_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
	struct ks_report_options report;
	struct ks_header_args header;
	struct ks_switch no_children;
	bool inverted, topology, stats, dump;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct report_args, input, ks_input_options),
	KS_OPT_OFF_CPU(struct report_args, report.off_cpu, "all",
		       "show where guests' tasks waited, not where they ran: blocked, sleeping, "
		       "idle or all"),
	KS_OPT(struct report_args, no_children, .name = "no-children",
	       .help = "leave callees' samples out of a function's row (default with --off-cpu)"),
	KS_OPT_USE(struct report_args, report, ks_row_options),
	KS_OPT_USE(struct report_args, report, ks_column_options, .pick = "--fields"),
	KS_OPT_CUSTOM(struct report_args, report.graph, ks_graph_options_parse,
		      .name = "call-graph", .is_words = true, .letter = 'g', .value = "HOW,...",
		      .bare = "graph",
		      .help = "how to show call graphs: graph, fractal, flat, folded or none; then "
			      "a minimum percentage, and caller or callee"),
	KS_OPT(struct report_args, inverted, .name = "inverted", .letter = 'G',
	       .help = "start call graphs at the caller"),
	KS_OPT_USE(struct report_args, report, ks_column_options, .pick = "--field-separator"),
	KS_OPT_USE(struct report_args, header, ks_header_options),
	KS_OPT(struct report_args, topology, .name = "show-info", .letter = 'I',
	       .help = "show the header with CPUs, NUMA nodes and caches"),
	KS_OPT(struct report_args, stats, .name = "stats", .help = "only count the records"),
	KS_OPT_USE(struct report_args, dump, ks_dump_option),
	KS_OPT_USE(struct report_args, filter, ks_selection_options),
	KS_OPT_USE(struct report_args, filter, ks_sample_filter_options,
		   .pick = "--hide-unresolved"),
	KS_OPT_USE(struct report_args, output, ks_output_options),
	KS_OPT_NO_OPS(ks_perf_options, "--tui"),
	KS_OPT_USE(struct report_args, input.guest, ks_recorded_guest_options),
	KS_OPT_USE(struct report_args, input.guest, ks_vmlinux_letter),
	KS_OPT_REFUSED("parent", 'p', "to choose a VM, use --pid or --vm"),
	KS_OPT_REFUSED("output", 'o', "name the recording with -i, and redirect the result with >"),
	KS_OPT_NO_OPS(ks_perf_options, "--modules"),
	KS_OPT_REFUSED("branch-stack", 'b', "branch records are not analysed"),
	KS_OPT_REFUSED("mem-mode", 0, "memory access samples are not analysed"),
	KS_OPT_REFUSED("itrace", 0, "AUX traces are not decoded"),
	KS_OPT_REFUSED("threads", 'T', "use --sort tid"),
	KS_OPT_REFUSED("tasks", 0, "use `kvmscope script --show-task-events`"),
	KS_OPT_REFUSED("mmaps", 0, "use `kvmscope script --show-mmap-events`"),
	KS_OPT_INCLUDE(ks_report_leftovers),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--dump-raw-trace", .refuses = "--json --csv",
	  .hint = "-D prints only text, and --stats has JSON and CSV" },
	{ "--dump-raw-trace", .refuses = KS_SELECTING, .ignores_all_but = "--header --stdio" },
	{ "--stats", .refuses = KS_SELECTING,
	  .ignores_all_but = "--header --header-only --show-info --stdio --json --csv" },
	{ "--off-cpu", .refuses = KS_OFF_CPU_REFUSES, .hint = KS_OFF_CPU_HINT },
	{ "--header-only", .ignores_all_but = "--header --show-info --stdio --json --csv" },
	{ "--json", .ignores = "--header --header-only --show-info" },
	{ "--csv", .ignores = "--header --header-only --show-info --inverted" },
	{ 0 },
};

static int finish(struct ks_cli *cli, const struct report_args *args, struct ks_session *session,
		  struct ks_result *result)
{
	if (args->header.show || args->header.only || args->topology)
		ks_preamble_header(ks_result_top(result), session->header, args->topology);
	ks_preamble_lost_events(ks_result_top(result), session->recording);
	if (args->output.csv)
		ks_report_note_cut_stacks(result, session->notes);
	return ks_cli_print(cli, &args->output, session, result);
}

struct summed {
	const struct ks_profile *profile;
	struct ks_report_options options;
};

static struct ks_result *result_for(void *context, const struct ks_scope *scope)
{
	const struct summed *summed = context;

	return ks_report_result(summed->profile, &summed->options, *scope);
}

/* Some options make sense only in text. */
static bool wants_tui(const struct report_args *args)
{
	return !args->header.show && !args->topology && !args->report.separator &&
	       args->report.graph.shape != KS_TREE_FOLDED && ks_cli_wants_tui(&args->output);
}

static struct ks_report_options report_options(const struct report_args *args)
{
	struct ks_report_options wanted = args->report;

	wanted.graph.given |= args->inverted && args->output.json;
	wanted.host = ks_wants_host(&args->input.guest);
	wanted.guest = ks_wants_guest(&args->input.guest);
	wanted.guest |= wanted.off_cpu;
	/* All waits have the same outer frames and the same inner ones, which would fill the top.
	 */
	wanted.no_children = args->no_children.given ? args->no_children.on : wanted.off_cpu;
	if (args->inverted)
		wanted.graph.order = KS_CALLER_FIRST;
	ks_cli_suit_output(&args->output, &wanted);
	return wanted;
}

static int sum(const struct report_args *args, struct ks_profile *profile,
	       struct ks_report_options *wanted, struct ks_error *err)
{
	struct ks_session *session = ks_profile_session(profile);
	struct ks_off_cpu_summary summary;

	if (!wanted->off_cpu) {
		ks_session_observe(session, ks_profile_observer(profile));
		ks_session_run(session);
		ks_report_settle(profile, wanted, !ks_chose_side(&args->input.guest));
		return 0;
	}
	KS_TRY(ks_off_cpu_read(profile, wanted->off_cpu, &summary, err));
	/* An empty table would say that there were no waits of a kind that nobody looked for. */
	wanted->off_cpu &= summary.kinds ?: KS_ALL_WAITS;
	return 0;
}

static int report_samples(struct ks_cli *cli, const struct report_args *args,
			  struct ks_session *session, struct ks_error *err)
{
	struct summed summed = { .options = report_options(args) };
	const struct ks_view view = { "report", KS_LEVEL_ROWS, result_for, &summed,
				      .has_processes = true };
	unsigned int details = ks_report_details(&summed.options, session);
	bool browses = wants_tui(args);

	if (browses)
		details = ks_details_for_scopes(details);

	KS_AUTO(ks_profile) profile = ks_profile_new(session, &args->filter, details);

	summed.profile = profile;
	KS_TRY(sum(args, profile, &summed.options, err));
	if (summed.options.guest)
		ks_note_missing_tasks(profile, details);
	if (browses && ks_profile_entries(profile)->len)
		return ks_cli_browse(cli, session, &view, err);
	summed.options.only_text = summed.options.is_for_people;
	return finish(cli, args, session, ks_report_last_result(profile, &summed.options));
}

static void warn_of_graph_options(const struct ks_cli *cli, const struct report_args *args)
{
	const struct ks_graph_options *graph = &args->report.graph;

	if (graph->off)
		ks_options_ignore(cli->options, "--inverted", "-g none");
	else if (args->output.csv)
		ks_options_ignore(cli->options, "--call-graph", "--csv");
	else if (args->inverted && graph->order == KS_CALLEE_FIRST)
		ks_warn(cli->options->notes, "-g callee has no effect with --inverted");
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct report_args *args = parsed;
	KS_AUTO(ks_session) session = NULL;

	KS_TRY(ks_report_check(&args->report, err));
	warn_of_graph_options(cli, args);
	if (args->header.only)
		cli->filter = NULL;
	if (args->dump)
		return ks_listing_dump(cli, ks_input_path(&args->input), args->header.show, err);
	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	if (args->header.only)
		return finish(cli, args, session, ks_result_new());
	if (args->stats)
		return finish(cli, args, session, ks_info_stats(session));
	return report_samples(cli, args, session, err);
}

const struct ks_command ks_cmd_report = {
	.name = "report",
	.summary = "show where a recording's samples fell",
	.topic = KS_TOPIC_PROFILE,
	.examples = {
		{ "the hottest functions of each guest", "kvmscope report --sort vm,sym" },
		{ "how the time divides between guests and host",
		  "kvmscope --host --guest report --sort vm,mode --no-children -g none" },
		{ "who calls the hottest functions of one VM",
		  "kvmscope report --vm web --no-children -g graph,callee" },
		{ "which of the guests' tasks waited, and where", "kvmscope report --off-cpu" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct report_args),
	.filter_end = KS_FILTER_IN(struct report_args, filter),
	.run = run,
};
