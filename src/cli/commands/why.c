#include "analysis/why/why_report.h"
#include "base/file.h"
#include "cli/reading.h"
#include "cli/recording.h"
#include "live/evidence.h"

#define DEFAULT_DURATION_NS (5 * KS_NS_PER_S)
/* The samples only have to tell a guest's busiest task. */
#define SAMPLE_HZ 199

struct why_args {
	struct ks_input_args input;
	struct ks_record_args record;
	struct ks_filter filter;
	struct ks_output_args output;
};

static const struct ks_option options[] = {
	KS_OPT_USE(struct why_args, filter, ks_vm_filter_options, .pick = "--vm --pid"),
	KS_OPT_USE(struct why_args, record.output, ks_file_options, .pick = "--output",
		   .help = "also save the measurements as a recording"),
	KS_OPT_USE(struct why_args, input.path, ks_file_options, .pick = "--input",
		   .help = "analyse this recording instead of measuring; - is standard input"),
	KS_OPT_USE(struct why_args, filter, ks_vm_filter_options, .pick = "--time"),
	KS_OPT_USE(struct why_args, record.guest.symbols, ks_guest_symbol_options,
		   .pick = "--no-guest-memory --guest-btf"),
	KS_OPT_USE(struct why_args, record.ring_pages, ks_ring_option),
	KS_OPT_USE(struct why_args, record.no_bpf, ks_event_source_option),
	KS_OPT_USE(struct why_args, output, ks_output_options, .pick = "--json"),
	KS_OPT_NO_OPS(ks_output_options, "--stdio", .help = "the result is always printed"),
	KS_OPT_NO_OPS(ks_target_options, "--all-cpus",
		      .help = "the whole host is measured by default"),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--input", .refuses = "--output",
	  .ignores = "--no-guest-memory --guest-btf --mmap-pages --no-bpf" },
	{ 0 },
};

struct inquiry {
	struct ks_cli *cli;
	const struct why_args *args;
	struct ks_analysis_set analyses;
};

static void inquiry_fini(struct inquiry *inquiry)
{
	ks_analysis_set_fini(&inquiry->analyses);
}

static void begin(void *context, struct ks_session *session)
{
	struct inquiry *inquiry = context;

	ks_analysis_set_init(&inquiry->analyses, session, &inquiry->args->filter);
}

static int print(const struct inquiry *inquiry, const struct ks_diagnosis *diagnosis)
{
	struct ks_result *result = ks_why_result(diagnosis, SIZE_MAX);

	/* Text has said all that already. */
	if (inquiry->args->output.json)
		ks_diagnosis_add_findings(diagnosis, result);
	return ks_cli_print(inquiry->cli, &inquiry->args->output, inquiry->analyses.session,
			    result);
}

static int answer(void *context, struct ks_error *err)
{
	struct inquiry *inquiry = context;
	struct ks_session *session = inquiry->analyses.session;
	KS_SCOPED(ks_diagnosis) diagnosis;

	ks_analysis_set_finish(&inquiry->analyses);
	ks_diagnosis_init(&diagnosis, &inquiry->analyses, &KS_WHOLE_SCOPE(KS_LEVEL_VMS));
	if (diagnosis.cases.len)
		return print(inquiry, &diagnosis);
	if (ks_filter_selects_samples(&inquiry->args->filter))
		return ks_fail(err, -ENODATA,
			       "no VM that matches the selection ran; leave the selection out to "
			       "see all VMs");
	return ks_fail(err, -ENODATA,
		       "no VM ran in %s; record with `kvmscope why -o FILE` while one does",
		       ks_recording_name(session->recording));
}

static int judge_recording(struct ks_cli *cli, const struct why_args *args, struct ks_error *err)
{
	KS_AUTO(ks_session) session = NULL;
	KS_SCOPED(inquiry) inquiry = { cli, .args = args };

	if (cli->operands.len)
		return ks_fail(
			err, -EINVAL,
			"a command only sets how long to measure, so it cannot be used with -i");
	KS_TRY(ks_cli_read(cli, &args->input, &session, err));
	begin(&inquiry, session);
	ks_session_run(session);
	return answer(&inquiry, err);
}

static int judge_host(struct ks_cli *cli, const struct why_args *args, struct ks_error *err)
{
	KS_SCOPED(inquiry) inquiry = { cli, .args = args };
	struct ks_record_args record = args->record;

	if (ks_option_is_given(cli->options, "--time"))
		return ks_fail(err, -EINVAL,
			       "--time chooses a part of a recording; to measure for longer, end "
			       "with a command such as `sleep 30`");
	if (record.output && ks_path_is_stdout(record.output))
		return ks_fail(err, -EINVAL,
			       "the answer goes to standard output, so name a file after -o");
	record.target =
		(struct ks_target_spec){ .pids = args->filter.pids, .vms = args->filter.vms };
	record.frequency_hz = SAMPLE_HZ;
	ks_cover_whole_vms(&record);

	struct ks_record_plan plan = ks_evidence_plan();

	plan.needs_vm = true;
	return ks_cli_measure(
		cli, &record, &plan,
		&(struct ks_measurement){ DEFAULT_DURATION_NS, begin, answer, &inquiry }, err);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct why_args *args = parsed;

	return args->input.path ? judge_recording(cli, args, err) : judge_host(cli, args, err);
}

const struct ks_command ks_cmd_why = {
	.name = "why",
	.summary = "say what slows each VM, and what to do about it",
	.topic = KS_TOPIC_WHY,
	.operands = "[[--] COMMAND ...]",
	.runs_program = true,
	.examples = {
		{ "measure every VM for five seconds", "kvmscope why" },
		{ "one VM for half a minute, keeping the evidence",
		  "kvmscope why --vm web -o web.data sleep 30" },
		{ "a recording by `why -o` or `record --full`", "kvmscope why -i web.data" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct why_args),
	.filter_end = KS_FILTER_IN(struct why_args, filter),
	.run = run,
};
