#include "analysis/report/live_profile.h"
#include "base/text.h"
#include "capture/host/diagnosis.h"
#include "cli/live.h"
#include "cli/options/profile_options.h"
#include "cli/recording.h"

/* A quarter of record's: it is left running, and each sample of a guest costs it an exit. */
#define USUAL_FREQUENCY_HZ 1000

struct top_args {
	struct ks_record_args record;
	struct ks_live_args live;
	struct ks_filter filter;
	struct ks_report_options report;
};

struct top {
	struct ks_cli *cli;
	const struct top_args *args;
	struct ks_recorder *recorder;
	struct ks_live_profile *profile;
};

/* In top, perf's --call-graph tells how stacks are taken, and then how they are shown. */
static int parse_call_graph(void *member, const char *words, struct ks_error *err)
{
	struct top_args *args = member;
	bool names_method = !strcmp(words, "fp") || ks_starts_with(words, "fp,");

	KS_TRY(ks_graph_options_parse(&args->report.graph,
				      words + (names_method ? strlen("fp") : 0), err));
	args->record.call_chains = names_method || !args->report.graph.off;
	return 0;
}

static const struct ks_option options[] = {
	KS_LIVE_OPTIONS(struct top_args, live),
	KS_OPT(struct top_args, report.max_rows, .name = "entries", .letter = 'E', .value = "N",
	       .help = "show only so many rows"),
	KS_ROW_OPTIONS(struct top_args, report),
	KS_OPT(struct top_args, report.fields, .name = "fields", .is_words = true,
	       .value = "KEY,...", .help = "the columns, as in `report`"),
	KS_OPT(struct top_args, filter.hide_kernel, .name = "hide_kernel_symbols", .letter = 'K',
	       .help = "leave out the samples in kernels"),
	KS_OPT(struct top_args, filter.hide_user, .name = "hide_user_symbols", .letter = 'U',
	       .help = "leave out the samples in user code"),
	KS_COMMS_OPTION(struct top_args, filter.comms, 0),
	KS_OPT(struct top_args, filter.dsos, .name = "dsos", .value = "NAME,...",
	       .help = "only code of these files"),
	KS_OPT(struct top_args, filter.symbols, .name = "symbols", .value = "NAME,...",
	       .help = "only these functions"),
	KS_OPT(struct top_args, filter.vcpus, .name = "vcpu", .value = "N,...",
	       .help = "only these vCPUs"),
	{ .kind = KS_OPTION_CUSTOM,
	  .parse = parse_call_graph,
	  .name = "call-graph",
	  .is_words = true,
	  .value = "HOW,...",
	  .help = "take call stacks, and show them as `report -g` does" },
	KS_OPT_CUSTOM(struct top_args, record.frequency_hz, ks_parse_frequency, .name = "freq",
		      .is_words = true, .letter = 'F', .value = "HZ",
		      .help = "samples a second on each CPU (default: 1000)"),
	KS_CAPTURE_OPTIONS(struct top_args, record),
	KS_SAMPLING_OPTIONS(struct top_args, record),
	KS_VMLINUX_OPTION(struct top_args, record.guest),
	KS_OPT(struct top_args, record.target.no_inherit, .name = "no-inherit", .letter = 'i',
	       .help = "leave out the tasks that the target starts"),
	KS_OPT_NO_OP("zero", 'z', NULL, "each refresh always shows its own interval"),
	KS_OPT_NO_OP("force", 0, NULL, "the owner of a file is never checked"),
	KS_TUI_NO_OP,
	KS_MAP_TIMEOUT_NO_OP,
	KS_OPT_REFUSED("count-filter", 'f', "use --percent-limit"),
	KS_OPT_REFUSED("branch-any", 'b', "branch records are not analysed"),
	KS_OPT_REFUSED("sym-annotate", 0, "code is not disassembled"),
	{ 0 },
};

static int observe(struct ks_recorder *recorder, const void *context,
		   struct ks_error *err KS_UNUSED)
{
	struct top *top = *(struct top *const *)context;
	const struct top_args *args = top->args;
	struct ks_stream *stream = ks_recorder_stream(recorder);
	struct ks_report_options wanted = args->report;
	bool may_total = ks_cli_live_may_total(top->cli, &args->live,
					       ks_recorder_target(recorder)->pids.len);

	wanted.host = ks_wants_host(&args->record.guest);
	wanted.guest = ks_wants_guest(&args->record.guest);
	ks_cli_spare_graphs(&args->live.output, &wanted);
	top->profile =
		ks_live_profile_new(ks_stream_session(stream), &args->filter, &wanted, may_total);
	ks_stream_observe(stream, ks_live_profile_observer(top->profile));
	return 0;
}

static int start(void *context, const struct ks_workload *workload, struct ks_error *err)
{
	struct top *top = context;
	const struct ks_record_plan plan = { .prepare = observe,
					     .context = &top,
					     .frequency_hz = USUAL_FREQUENCY_HZ };

	return ks_cli_start_recorder(top->cli, &top->args->record, &plan, workload, &top->recorder,
				     err);
}

static int descriptor(void *top)
{
	return ks_recorder_fd(((struct top *)top)->recorder);
}

static int collect(void *top, struct ks_error *err)
{
	return ks_recorder_collect(((struct top *)top)->recorder, err);
}

static bool is_over(void *top)
{
	return ks_recorder_target_is_gone(((struct top *)top)->recorder);
}

static int end_interval(void *context, bool last, struct ks_error *err)
{
	struct top *top = context;

	if (last)
		KS_TRY(ks_recorder_finish(top->recorder, err));
	ks_live_profile_end_interval(top->profile);
	return 0;
}

static void show_totals(void *top)
{
	ks_live_profile_show_totals(((struct top *)top)->profile);
}

/* The caller frees it. */
static char *why_empty(const struct top *top)
{
	KS_AUTO_FREE char *blind_spot = ks_explain_unseen_vms(ks_recorder_vms(top->recorder));

	if (ks_wants_host(&top->args->record.guest))
		return ks_strdup(
			"no sample was taken: what is watched did not run, or is filtered out");
	if (ks_recorder_sightings(top->recorder).any_vm)
		return ks_recorder_explain_silence(top->recorder)
			       ?: ks_strdup("no guest was sampled: they were idle, or are filtered "
					    "out");
	if (blind_spot && ks_host_has_kvm())
		return ks_format("no VM was seen to run: %s", blind_spot);
	return ks_target_explain_no_vm(ks_recorder_target(top->recorder))
		       ?: ks_strdup("no VM is running here; start one, or add --host to watch the "
				    "host");
}

/* The next interval may well have samples, so the reason for none is no note that stays. */
static struct ks_result *result_for(void *context, const struct ks_scope *scope)
{
	const struct top *top = context;
	struct ks_result *result = ks_live_profile_result(top->profile, *scope);

	if (ks_live_profile_is_empty(top->profile)) {
		KS_AUTO_FREE char *why = why_empty(top);

		ks_section_footer(result->sections.items[result->sections.len - 1], "%s", why);
		KS_VEC_PUSH(&result->warnings, ks_result_text(result, why));
	}
	return result;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	struct top top = { .cli = cli, .args = parsed };
	const struct ks_live_source source = {
		.view = { "top", KS_LEVEL_ROWS, result_for, &top },
		.start = start,
		.fd = descriptor,
		.work = collect,
		.is_over = is_over,
		.end_interval = end_interval,
		.show_totals = show_totals,
	};

	KS_TRY(ks_report_check(&top.args->report, err));
	if (top.args->live.output.csv && !top.args->report.graph.off)
		ks_options_ignore(cli->options, "--call-graph",
				  "--csv, but for the shares of children");

	int ret = ks_cli_live(cli, &top.args->live, &source, err);

	ks_live_profile_free(top.profile);
	ks_recorder_free(top.recorder);
	return ret;
}

static const char *const examples[] = {
	"what every guest runs now",
	"kvmscope top",
	"one VM, and the host's work for it, with call graphs",
	"kvmscope --host top -g --vm web",
	"five seconds of it for a script",
	"kvmscope top --json -d 5 --iterations 1",
	NULL,
};

const struct ks_command ks_cmd_top = {
	.name = "top",
	.summary = "watch what guests and host run, live",
	.topic = KS_TOPIC_PROFILE,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct top_args),
	.filter_end = KS_FILTER_IN(struct top_args, filter),
	.run = run,
};
