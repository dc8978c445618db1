#include "cli/live.h"
#include "cli/options/perf_leftovers.h"
#include "cli/options/profile_options.h"
#include "cli/recording.h"
#include "live/profile_meter.h"

struct top_args {
	struct ks_record_args record;
	struct ks_live_args live;
	struct ks_filter filter;
	struct ks_report_options report;
};

/* In top, perf's --call-graph tells how stacks are taken, and then how they are shown. */
static int parse_call_graph(void *member, const char *words, struct ks_error *err)
{
	struct top_args *args = member;
	const char *rest = words;

	KS_TRY(ks_take_stack_method(&rest, &args->record, err));
	KS_TRY(ks_graph_options_parse(&args->report.graph, rest, err));
	args->record.call_chains = rest != words || !args->report.graph.off;
	return 0;
}

static const struct ks_option options[] = {
	KS_OPT_USE(struct top_args, live, ks_live_options),
	KS_OPT(struct top_args, report.max_rows, .name = "entries", .letter = 'E', .value = "N",
	       .help = "show only the first N rows"),
	KS_OPT_USE(struct top_args, report, ks_row_options),
	KS_OPT_USE(struct top_args, report, ks_column_options, .pick = "--fields",
		   .letter = KS_NO_LETTER, .help = "the columns, as in `report`"),
	KS_OPT(struct top_args, filter.hide_kernel, .name = "hide_kernel_symbols", .letter = 'K',
	       .help = "leave out the samples in kernels"),
	KS_OPT(struct top_args, filter.hide_user, .name = "hide_user_symbols", .letter = 'U',
	       .help = "leave out the samples in user code"),
	KS_OPT_USE(struct top_args, filter, ks_sample_filter_options,
		   .pick = "--comms --dsos --symbols --guest-pid --guest-comm",
		   .letter = KS_NO_LETTER),
	KS_OPT_USE(struct top_args, filter, ks_vm_filter_options, .pick = "--vcpu"),
	KS_OPT_PARSER(parse_call_graph, .name = "call-graph", .is_words = true, .value = "HOW,...",
		      .help = "take call stacks, and show them as `report -g` does"),
	KS_OPT_USE(struct top_args, record, ks_sampling_options, .pick = "--freq",
		   .help = "samples a second on each CPU (default: 1000)"),
	KS_OPT_USE(struct top_args, record, ks_capture_options),
	KS_OPT_USE(struct top_args, record, ks_sampling_options),
	KS_OPT_USE(struct top_args, record.guest, ks_vmlinux_letter),
	KS_OPT_USE(struct top_args, record.target, ks_inherit_option),
	KS_OPT_NO_OPS(ks_perf_options, "--zero"),
	KS_OPT_NO_OPS(ks_perf_options, "--force", .letter = KS_NO_LETTER),
	KS_OPT_NO_OPS(ks_perf_options, "--tui --proc-map-timeout"),
	KS_OPT_REFUSED("count-filter", 'f', "use --percent-limit"),
	KS_OPT_REFUSED("sym-annotate", 0, "code is not disassembled"),
	KS_OPT_INCLUDE(ks_top_leftovers),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct top_args *args = parsed;
	struct ks_profile_meter_options meter = { .report = args->report };
	struct ks_record_options *record = &meter.plan.options;
	const struct ks_live_command command = { "top", &ks_profile_meter, &meter, &args->filter,
						 .command_pid = &record->target.command_pid };

	KS_TRY(ks_report_check(&args->report, err));
	if (args->live.output.csv && !args->report.graph.off)
		ks_options_ignore(cli->options, "--call-graph",
				  "--csv, but for the shares of children");
	KS_TRY(ks_cli_fill_plan(cli, &args->record, &meter.plan, err));
	if (!record->frequency_hz && !record->period)
		record->frequency_hz = KS_LIVE_PROFILE_HZ;
	meter.report.host = record->host;
	meter.report.guest = record->guest;
	ks_cli_suit_output(&args->live.output, &meter.report);
	return ks_cli_live(cli, &args->live, &command, err);
}

const struct ks_command ks_cmd_top = {
	.name = "top",
	.summary = "watch what guests and host run, live",
	.topic = KS_TOPIC_PROFILE,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "what every guest runs now", "kvmscope top" },
		{ "one VM, and the host's work for it, with call graphs",
		  "kvmscope --host top -g --vm web" },
		{ "five seconds of samples, for a script", "kvmscope top --json -d 5 --iterations 1" },
	},
	.options = options,
	.args_size = sizeof(struct top_args),
	.filter_end = KS_FILTER_IN(struct top_args, filter),
	.run = run,
};
