#include "analysis/io/io_report.h"
#include "analysis/io/io_tracker.h"
#include "analysis/why/findings.h"
#include "cli/reading.h"

struct io_report_args {
	struct ks_input_args input;
	struct ks_output_args output;
	struct ks_filter filter;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct io_report_args, input, ks_input_options),
	KS_OPT_USE(struct io_report_args, filter, ks_vm_filter_options,
		   .pick = "--pid --vm --time"),
	KS_OPT_USE(struct io_report_args, output, ks_output_options),
	KS_OPT_USE(struct io_report_args, input.guest, ks_default_file_options),
	KS_OPT_INCLUDE(ks_unused_guest_options),
	{ 0 },
};

struct device_report {
	struct ks_io_tracker *tracker;
	struct ks_findings findings;
};

static void device_report_fini(struct device_report *report)
{
	ks_findings_fini(&report->findings);
	ks_io_tracker_free(report->tracker);
}

static struct ks_result *result_of(void *context, const struct ks_scope *scope)
{
	struct device_report *report = context;

	return ks_findings_add(&report->findings, scope,
			       ks_io_result(ks_io_tracker_latest(report->tracker), scope));
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct io_report_args *args = parsed;
	KS_AUTO(ks_session) session = NULL;
	KS_SCOPED(device_report) report = { 0 };

	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	report.tracker = ks_io_tracker_new(session, &args->filter);
	if (ks_io_tracker_check(report.tracker, err))
		return ks_error_prefix(err, "%s", ks_recording_name(session->recording));
	ks_findings_watch(&report.findings, session, &args->filter);
	ks_session_observe(session, ks_io_tracker_observer(report.tracker));
	ks_session_run(session);
	ks_io_tracker_read(report.tracker);
	if (ks_cli_wants_tui(&args->output))
		return ks_cli_browse(cli, session,
				     &(struct ks_view){ "io report", KS_LEVEL_ROWS, result_of,
							.context = &report },
				     err);
	return ks_cli_print(cli, &args->output, session,
			    result_of(&report, &KS_WHOLE_SCOPE(KS_LEVEL_ROWS)));
}

const struct ks_command ks_cmd_io_report = {
	.name = "io report",
	.summary = "show what each guest's disks and network interfaces did",
	.topic = KS_TOPIC_IO,
	.examples = {
		{ "every device in a recording by `record --full`", "kvmscope io report" },
		{ "one VM's devices, in a recording by `why -o`", "kvmscope io report --vm web -i web.data" },
	},
	.options = options,
	.args_size = sizeof(struct io_report_args),
	.filter_end = KS_FILTER_IN(struct io_report_args, filter),
	.run = run,
};
