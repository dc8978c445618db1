#include <unistd.h>

#include "analysis/report/diff.h"
#include "analysis/report/report.h"
#include "cli/options/perf_leftovers.h"
#include "cli/options/profile_options.h"
#include "cli/reading.h"

struct diff_args {
	struct ks_guest_args guest;
	struct ks_output_args output;
	struct ks_filter filter;
	struct ks_report_options report;
	struct ks_diff_options diff;
};

struct inputs {
	struct ks_diff_input *items;
	size_t len, cap;
};

static const struct ks_option options[] = {
	KS_OPT_CUSTOM(struct diff_args, diff.formula, ks_diff_formula_parse, .name = "compute",
		      .is_words = true, .letter = 'c', .value = "HOW", .preset = "delta-abs",
		      .help = "compare by delta, delta-abs, ratio or wdiff:W1,W2"),
	KS_OPT_USE(struct diff_args, report, ks_row_options, .pick = "--sort", .preset = "dso,sym",
		   .help = "match rows by these keys of `report`"),
	KS_OPT(struct diff_args, diff.order, .name = "order", .letter = 'o', .value = "N",
	       .preset = "1",
	       .help = "sort by the change in the Nth recording; 0 sorts by the baseline"),
	KS_OPT(struct diff_args, diff.baseline_only, .name = "baseline-only", .letter = 'b',
	       .help = "leave out rows that the baseline lacks"),
	KS_OPT(struct diff_args, diff.show_period, .name = "period", .letter = 'p',
	       .help = "show each row's event counts"),
	KS_OPT_USE(struct diff_args, report, ks_column_options, .pick = "--field-separator"),
	KS_OPT_USE(struct diff_args, report, ks_row_options, .pick = "--percentage",
		   .help = "absolute: of all samples; relative: of those that the filters keep"),
	KS_OPT_NO_OPS(ks_perf_options, "--force"),
	KS_OPT_HEADING("Which samples"),
	KS_OPT_USE(struct diff_args, filter, ks_sample_filter_options, .pick = "--comms",
		   .letter = 'C'),
	KS_OPT_USE(struct diff_args, filter, ks_sample_filter_options, .pick = "--cpu",
		   .letter = KS_NO_LETTER),
	KS_OPT_USE(struct diff_args, filter, ks_selection_options),
	KS_OPT_USE(struct diff_args, output, ks_printing_options),
	KS_OPT_USE(struct diff_args, guest, ks_recorded_guest_options),
	KS_OPT_USE(struct diff_args, guest, ks_vmlinux_letter),
	KS_OPT_NO_OPS(ks_file_options, "--input",
		      .help = "accepted only before `diff`; name the recordings after it",
		      .only_before = true),
	KS_OPT_REFUSED("input", 'i', "name the recordings after `diff`"),
	KS_OPT_REFUSED("formula", 'F', "--period shows the numbers"),
	KS_OPT_REFUSED("stream", 0, "branch records are not analysed"),
	KS_OPT_INCLUDE(ks_diff_leftovers),
	{ 0 },
};

static void inputs_fini(struct inputs *inputs)
{
	KS_VEC_FOR_EACH(input, inputs)
		ks_result_free(input->report);
	free(inputs->items);
}

/* Missing operands get the defaults of `perf kvm diff`. */
static void name_inputs(const struct ks_strings *operands, struct inputs *inputs)
{
	if (operands->len < 2)
		KS_VEC_ADD(inputs)->name = operands->len ? "perf.data.old" : "perf.data.host";
	if (!operands->len)
		KS_VEC_ADD(inputs)->name = "perf.data.guest";
	KS_VEC_FOR_EACH(path, operands)
		KS_VEC_ADD(inputs)->name = *path;
}

/* Returns the exit status that this recording calls for. */
static int read_input(struct ks_cli *cli, const struct diff_args *args,
		      const struct ks_report_options *wanted, struct ks_diff_input *input,
		      struct ks_error *err)
{
	KS_AUTO(ks_session) session = NULL;

	if (strcmp(input->name, "-") != 0 && access(input->name, F_OK))
		return ks_fail(err, ks_errno(),
			       "cannot open %s: %m; name the recordings after `diff`", input->name);
	KS_TRY(ks_cli_open(cli, input->name, &args->guest.symbols, &session, err));

	KS_AUTO(ks_profile)
	profile = ks_cli_sum_samples(session, &args->filter, ks_report_details(wanted, session));

	ks_diff_input_fill(input, profile, wanted);
	return ks_cli_end_session(session);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct diff_args *args = parsed;
	struct ks_report_options wanted = args->report;
	struct ks_diff_options diff = args->diff;
	KS_SCOPED(inputs) inputs = { 0 };
	int status = KS_EXIT_OK;

	wanted.no_children = wanted.graph.off = true;
	wanted.host = ks_wants_host(&args->guest) || !ks_chose_side(&args->guest);
	wanted.guest = ks_wants_guest(&args->guest);
	diff.separator = KS_TAKE(wanted.separator);
	name_inputs(&cli->operands, &inputs);
	if (ks_option_is_given(cli->options, "--input"))
		ks_warn(&cli->notes, "as in perf, -i has no effect on diff");
	KS_TRY(ks_report_check(&wanted, err));
	if (args->diff.order >= inputs.len)
		return ks_fail(err, -EINVAL, "--order must be below %zu, the number of recordings",
			       inputs.len);
	KS_VEC_FOR_EACH(input, &inputs) {
		int ret = read_input(cli, args, &wanted, input, err);

		KS_TRY(ret);
		status = KS_MAX(status, ret);
	}
	ks_cli_print(cli, &args->output, NULL,
		     ks_diff_result(inputs.items, inputs.len, &diff, &cli->notes));
	return status;
}

const struct ks_command ks_cmd_diff = {
	.name = "diff",
	.summary = "compare the profiles of two or more recordings",
	.topic = KS_TOPIC_PROFILE,
	.operands = "[[BASELINE] FILE...]",
	.examples = {
		{ "a workload on the host (perf.data.host) against the same in a guest "
		  "(perf.data.guest)",
		  "kvmscope diff" },
		{ "what changed in each VM", "kvmscope diff --sort vm,sym before.data after.data" },
	},
	.options = options,
	.args_size = sizeof(struct diff_args),
	.filter_end = KS_FILTER_IN(struct diff_args, filter),
	.run = run,
};
