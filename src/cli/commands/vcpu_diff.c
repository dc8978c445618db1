#include "analysis/vcpu/vcpu_diff.h"
#include "analysis/vcpu/vcpu_reading.h"
#include "cli/comparison.h"
#include "cli/reading.h"

struct vcpu_diff_args {
	struct ks_output_args output;
	struct ks_filter filter;
	const char *fail_over;
};

static const struct ks_option options[] = {
	KS_OPT(struct vcpu_diff_args, fail_over, .name = "fail-over", .value = "PERCENT",
	       .help = "exit with status 1 if the share of steal or other lost time rose by more "
		       "than this"),
	KS_OPT_NO_OPS(ks_perf_options, "--force"),
	KS_OPT_USE(struct vcpu_diff_args, filter, ks_vm_filter_options),
	KS_OPT_USE(struct vcpu_diff_args, output, ks_printing_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

struct operand {
	struct ks_session *session;
	struct ks_vcpu_reading reading;
	struct ks_vcpu_side side;
};

static void operand_fini(struct operand *operand)
{
	ks_vcpu_reading_fini(&operand->reading);
	ks_session_free(operand->session);
}

static int read_operand(struct ks_cli *cli, const char *path, const struct ks_filter *filter,
			struct operand *out, struct ks_error *err)
{
	static const struct ks_symbol_options no_symbols;

	KS_TRY(ks_cli_open(cli, path, &no_symbols, &out->session, err));
	KS_TRY(ks_vcpu_read(&out->reading, out->session, filter, 0, err));
	out->side = (struct ks_vcpu_side){ ks_recording_name(out->session->recording),
					   out->reading.report.budget };
	return ks_vcpu_side_check(&out->side, err);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct vcpu_diff_args *args = parsed;
	KS_SCOPED(operand) before = { 0 };
	KS_SCOPED(operand) after = { 0 };
	struct ks_comparison comparison;

	KS_TRY(ks_comparison_begin(cli, args->fail_over, &comparison, err));
	KS_TRY(read_operand(cli, comparison.before_path, &args->filter, &before, err));
	ks_session_note_faults(before.session);
	KS_TRY(read_operand(cli, comparison.after_path, &args->filter, &after, err));
	comparison.before = before.session;
	comparison.after = after.session;

	struct ks_result *result = ks_vcpu_diff(&before.side, &after.side, comparison.limit_percent,
						&comparison.regressions);

	return ks_comparison_end(cli, &comparison, &args->output, result, "lost time", err);
}

const struct ks_command ks_cmd_vcpu_diff = {
	.name = "vcpu diff",
	.summary = "compare where vCPU time went in two recordings",
	.topic = KS_TOPIC_VCPU,
	.operands = "BEFORE AFTER",
	.examples = {
		{ "what pinning did to one VM's time",
		  "kvmscope vcpu diff --vm web before.data after.data" },
		{ "fail a CI job if steal or other lost time grew by 20%",
		  "kvmscope vcpu diff --fail-over 20 before.data after.data" },
	},
	.options = options,
	.args_size = sizeof(struct vcpu_diff_args),
	.filter_end = KS_FILTER_IN(struct vcpu_diff_args, filter),
	.run = run,
};
