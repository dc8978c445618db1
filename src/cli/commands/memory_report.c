#include "analysis/memory/memory_report.h"
#include "analysis/vcpu/vcpu_report.h"
#include "analysis/why/diagnosis.h"
#include "cli/reading.h"

struct memory_report_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct memory_report_args, input, ks_input_options),
	KS_OPT_USE(struct memory_report_args, filter, ks_vm_filter_options,
		   .pick = "--vm --pid --time"),
	KS_OPT_USE(struct memory_report_args, output, ks_output_options, .pick = "--json --csv"),
	KS_OPT_NO_OPS(ks_output_options, "--stdio", .help = "the result is always printed"),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct memory_report_args *args = parsed;
	KS_AUTO(ks_session) session = NULL;
	KS_SCOPED(ks_analysis_set) analyses = { 0 };

	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	ks_analysis_set_init(&analyses, session, &args->filter);

	const struct ks_memory *memory = ks_analysis_state(&analyses, &ks_memory_analysis);

	if (!memory)
		return ks_fail(err, -ENODATA, "%s",
			       ks_analysis_obstacle(&analyses, &ks_memory_analysis));
	ks_session_run(session);
	ks_analysis_set_finish(&analyses);
	ks_vcpu_explain_emptiness(memory->budget, session->notes);

	KS_AUTO_FREE char *selection = ks_filter_describe(&args->filter);
	struct ks_result *result = ks_memory_result(memory, selection, session->notes);
	KS_SCOPED(ks_diagnosis) diagnosis;

	ks_diagnosis_init(&diagnosis, &analyses, &KS_WHOLE_SCOPE(KS_LEVEL_VMS));
	ks_diagnosis_add_findings(&diagnosis, result);
	return ks_cli_print(cli, &args->output, session, result);
}

const struct ks_command ks_cmd_memory_report = {
	.name = "memory report",
	.summary = "show VMs' page faults by cause, their balloons and their migrations",
	.topic = KS_TOPIC_WHY,
	.examples = {
		{ "a recording by `why -o` or `record --full`",
		  "kvmscope memory report -i web.data" },
		{ "one VM's migration, with every round", "kvmscope memory report --vm web --json" },
	},
	.options = options,
	.args_size = sizeof(struct memory_report_args),
	.filter_end = KS_FILTER_IN(struct memory_report_args, filter),
	.run = run,
};
