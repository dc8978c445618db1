#include "analysis/exits/exit_diff.h"
#include "cli/comparison.h"
#include "cli/options/exit_options.h"
#include "cli/reading.h"

/* Both sides need the same ranges of guest memory. */
#define FAULT_RANGE_BYTES (UINT64_C(128) << 20)

struct stat_diff_args {
	struct ks_output_args output;
	struct ks_filter filter;
	struct ks_exits_options exits;
	const char *fail_over;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct stat_diff_args, exits, ks_exit_options, .pick = "--event",
		   .help = "what to compare, as for stat report"),
	KS_OPT(struct stat_diff_args, fail_over, .name = "fail-over", .value = "PERCENT",
	       .help = "exit with status 1 if an exit's rate or mean time rose by more than this"),
	KS_OPT_NO_OPS(ks_perf_options, "--force"),
	KS_OPT_USE(struct stat_diff_args, filter, ks_vm_filter_options),
	KS_OPT_USE(struct stat_diff_args, output, ks_printing_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_diff_args *args = parsed;
	const struct ks_exits_options wanted = {
		.event = args->exits.event,
		.sort_key = "sample",
		.range_bytes = strcmp(args->exits.event, "fault") ? 0 : FAULT_RANGE_BYTES,
		.filter = &args->filter,
	};
	const struct ks_symbol_options no_symbols = { 0 };
	KS_AUTO(ks_session) first = NULL;
	KS_AUTO(ks_session) second = NULL;
	KS_AUTO(ks_exit_side) before = NULL;
	KS_AUTO(ks_exit_side) after = NULL;
	struct ks_comparison comparison;

	KS_TRY(ks_comparison_begin(cli, args->fail_over, &comparison, err));
	KS_TRY(ks_cli_open(cli, comparison.before_path, &no_symbols, &first, err));
	KS_TRY(ks_exit_side_read(first, &wanted, &before, err));
	ks_session_note_faults(first);
	KS_TRY(ks_cli_open(cli, comparison.after_path, &no_symbols, &second, err));
	KS_TRY(ks_exit_side_read(second, &wanted, &after, err));
	comparison.before = first;
	comparison.after = second;

	struct ks_result *result =
		ks_exit_diff(before, after, comparison.limit_percent, &comparison.regressions);

	return ks_comparison_end(cli, &comparison, &args->output, result, "exit", err);
}

const struct ks_command ks_cmd_stat_diff = {
	.name = "stat diff",
	.summary = "compare the exit rates and times of two recordings",
	.topic = KS_TOPIC_EXITS,
	.operands = "BEFORE AFTER",
	.examples = {
		{ "what a change did to one VM's exits",
		  "kvmscope stat diff --vm web before.data after.data" },
		{ "fail a CI job if exits became 20% more frequent or slower",
		  "kvmscope stat diff --fail-over 20 before.data after.data" },
	},
	.options = options,
	.args_size = sizeof(struct stat_diff_args),
	.filter_end = KS_FILTER_IN(struct stat_diff_args, filter),
	.run = run,
};
