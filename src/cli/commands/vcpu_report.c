#include "analysis/vcpu/vcpu_reading.h"
#include "analysis/why/findings.h"
#include "cli/reading.h"

struct vcpu_report_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
	uint64_t interval_ns;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct vcpu_report_args, input, ks_input_options),
	KS_OPT(struct vcpu_report_args, interval_ns, .name = "interval", .unit = KS_UNIT_SECONDS,
	       .value = "TIME",
	       .help = "also show each vCPU over time, in steps such as 1 or 100ms"),
	KS_OPT_USE(struct vcpu_report_args, filter, ks_vm_filter_options),
	KS_OPT_USE(struct vcpu_report_args, output, ks_output_options),
	KS_OPT_USE(struct vcpu_report_args, input.guest, ks_default_file_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

struct time_report {
	struct ks_vcpu_reading reading;
	struct ks_findings findings;
};

static void time_report_fini(struct time_report *report)
{
	ks_findings_fini(&report->findings);
	ks_vcpu_reading_fini(&report->reading);
}

static struct ks_result *result_of(void *context, const struct ks_scope *scope)
{
	struct time_report *report = context;

	return ks_findings_add(&report->findings, scope,
			       ks_vcpu_result(&report->reading.report, scope));
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct vcpu_report_args *args = parsed;
	KS_AUTO(ks_session) session = NULL;
	KS_SCOPED(time_report) report = { 0 };

	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	ks_findings_watch(&report.findings, session, &args->filter);
	KS_TRY(ks_vcpu_read(&report.reading, session, &args->filter, args->interval_ns, err));
	if (ks_cli_wants_tui(&args->output))
		return ks_cli_browse(cli, session,
				     &(struct ks_view){ "vcpu report", KS_LEVEL_VCPUS, result_of,
							.context = &report },
				     err);
	return ks_cli_print(cli, &args->output, session,
			    result_of(&report, &KS_WHOLE_SCOPE(KS_LEVEL_VCPUS)));
}

const struct ks_command ks_cmd_vcpu_report = {
	.name = "vcpu report",
	.summary = "show where each vCPU's time went, and who took it",
	.topic = KS_TOPIC_VCPU,
	.examples = {
		{ "where each vCPU's time went, and who took it", "kvmscope vcpu report" },
		{ "one VM, second by second", "kvmscope vcpu report --vm web --interval 1" },
	},
	.options = options,
	.args_size = sizeof(struct vcpu_report_args),
	.filter_end = KS_FILTER_IN(struct vcpu_report_args, filter),
	.run = run,
};
