#include "analysis/report.h"
#include "cli/common.h"

struct report_args {
	struct ks_input_args input;
	struct ks_guest_args guest;
	struct ks_output_args output;
	struct ks_filter filter;
	const char *sort, *call_graph;
	bool show_samples, children;
};

static const struct ks_option options[] = {
	KS_INPUT_OPTIONS(struct report_args, input),
	KS_OPT(struct report_args, sort, .name = "sort", .letter = 's', .value = "KEY,...",
	       .help = "one row for each vm, mode, sym, dso, comm, pid, tid, vcpu or cpu"),
	KS_OPT(struct report_args, show_samples, .name = "show-nr-samples", .letter = 'n',
	       .help = "show each row's number of samples"),
	KS_OPT(struct report_args, children, .name = "children"),
	KS_OPT(struct report_args, call_graph, .name = "call-graph", .letter = 'g', .value = "none",
	       .bare = "graph"),
	KS_OPT(struct report_args, filter.pids, .name = "pid", .value = "PID,...",
	       .help = "only these processes or VMs"),
	KS_FILTER_OPTIONS(struct report_args, filter),
	KS_OUTPUT_OPTIONS(struct report_args, output),
	KS_GUEST_OPTIONS(struct report_args, guest),
	KS_OPT_REFUSED("parent", 'p', "to choose a VM, use --pid or --vm"),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct report_args *args = parsed;
	struct ks_report_options wanted = {
		.sort = args->sort,
		.host = ks_wants_host(&args->guest),
		.guest = ks_wants_guest(&args->guest),
		.host_if_no_guest = !args->guest.host.given && !args->guest.guest.given,
		.show_samples = args->show_samples,
	};
	KS_AUTO(ks_session) session = NULL;
	unsigned int details;

	if (args->children || (args->call_graph && strcmp(args->call_graph, "none") != 0))
		return ks_fail(err, -EINVAL,
			       "call graphs are not supported; use -g none --no-children");
	KS_TRY(ks_report_details(&wanted, &details, err));
	KS_TRY(ks_cli_open(cli, args->input.path ?: ks_default_file(&args->guest),
			   &args->guest.symbols, &session, err));

	KS_AUTO(ks_profile) profile = ks_profile_new(session, &args->filter, details);
	KS_AUTO(ks_result) result = NULL;

	for (const struct ks_event *ev; (ev = ks_session_next(session));)
		ks_profile_add(profile, ev);
	KS_TRY(ks_report_result(profile, &wanted, &result, err));
	return ks_cli_finish(cli, &args->output, session, result, err);
}

static const char *const examples[] = {
	"the hottest functions of each guest",
	"kvmscope report --sort vm,sym",
	"how the time divides between guests and host",
	"kvmscope --host --guest report --sort vm,mode",
	NULL,
};

const struct ks_command ks_cmd_report = {
	.name = "report",
	.summary = "show where a recording's samples fell",
	.topic = KS_TOPIC_PROFILE,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct report_args),
	.run = run,
};
