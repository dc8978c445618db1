#include "analysis/exits.h"
#include "cli/common.h"

struct stat_report_args {
	struct ks_input_args input;
	struct ks_guest_args guest;
	struct ks_output_args output;
	struct ks_filter filter;
	const char *event, *key;
	struct ks_strings by;
};

static const struct ks_option options[] = {
	KS_INPUT_OPTIONS(struct stat_report_args, input),
	KS_OPT(struct stat_report_args, event, .name = "event", .value = "KIND", .preset = "vmexit",
	       .help = "vmexit, mmio, ioport or msr"),
	KS_OPT(struct stat_report_args, key, .name = "key", .letter = 'k', .value = "KEY",
	       .preset = "sample",
	       .help = "sort by sample, time, max_t, min_t, mean_t, p50, p99 or ev_name"),
	KS_OPT(struct stat_report_args, by, .name = "by", .value = "WHAT",
	       .help = "give each vm or each vcpu its own rows"),
	KS_OPT(struct stat_report_args, filter.pids, .name = "pid", .letter = 'p',
	       .value = "PID,...", .help = "only the VMs of these VMMs"),
	KS_FILTER_OPTIONS(struct stat_report_args, filter),
	KS_OUTPUT_OPTIONS(struct stat_report_args, output),
	KS_GUEST_OPTIONS(struct stat_report_args, guest),
	{ 0 },
};

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct stat_report_args *args = parsed;
	struct ks_exits_options wanted = {
		.event = args->event,
		.sort_key = args->key,
		.by_vm = ks_strings_contain(&args->by, "vm"),
		.by_vcpu = ks_strings_contain(&args->by, "vcpu"),
		.filter = &args->filter,
	};
	KS_AUTO(ks_session) session = NULL;
	KS_AUTO(ks_exits) exits = NULL;

	KS_VEC_FOR_EACH(by, &args->by)
		if (strcmp(*by, "vm") != 0 && strcmp(*by, "vcpu") != 0)
			return ks_fail(err, -EINVAL, "--by takes vm or vcpu, not '%s'", *by);
	KS_TRY(ks_exit_sort_key_check(args->key, err));
	KS_TRY(ks_cli_open(cli, args->input.path ?: ks_default_file(&args->guest),
			   &args->guest.symbols, &session, err));
	KS_TRY(ks_exits_new(session, &wanted, &exits, err));
	for (const struct ks_event *ev; (ev = ks_session_next(session));)
		ks_exits_add(exits, ev);

	KS_AUTO(ks_result) result = ks_exits_result(exits);

	return ks_cli_finish(cli, &args->output, session, result, err);
}

static const char *const examples[] = {
	"which exits cost the most time",
	"kvmscope stat report --key time",
	"the I/O ports that one VM uses",
	"kvmscope stat report --event ioport -p 4321",
	NULL,
};

const struct ks_command ks_cmd_stat_report = {
	.name = "stat report",
	.summary = "count and time a recording's exits",
	.topic = KS_TOPIC_EXITS,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct stat_report_args),
	.run = run,
};
