#include "export/export.h"
#include "base/file.h"
#include "cli/options/off_cpu_options.h"
#include "cli/options/profile_options.h"
#include "cli/output_file.h"
#include "cli/reading.h"

struct export_args {
	struct ks_input_args input;
	struct ks_filter filter;
	const char *format, *output, *event;
	unsigned int off_cpu;
};

static const struct ks_option options[] = {
	KS_OPT(struct export_args, format, .name = "format", .is_words = true, .value = "FORMAT",
	       .help = "folded, svg, pprof, trace or html (default: from the extension of -o)"),
	KS_OPT_USE(struct export_args, output, ks_file_options, .pick = "--output", .preset = "-"),
	KS_OPT_USE(struct export_args, input, ks_input_options),
	KS_OPT(struct export_args, event, .name = "event", .letter = 'e', .value = "NAME",
	       .help = "export this event's stacks (default: the first that is not a tracepoint)"),
	KS_OPT_OFF_CPU(struct export_args, off_cpu, "blocked,sleeping",
		       "export where guests' tasks waited: blocked, sleeping, idle or all; without "
		       "KIND, blocked and sleeping"),
	KS_OPT_USE(struct export_args, filter, ks_selection_options),
	KS_OPT_USE(struct export_args, filter, ks_vm_filter_options, .pick = "--pid",
		   .letter_only = true),
	KS_OPT_USE(struct export_args, filter, ks_sample_filter_options,
		   .pick = "--hide-unresolved", .help = "leave out samples whose code has no name"),
	KS_OPT_REFUSED("percent-limit", 0, "a flame graph leaves out what is too narrow to see"),
	KS_OPT_USE(struct export_args, input.guest, ks_recorded_guest_options),
	KS_OPT_USE(struct export_args, input.guest, ks_vmlinux_letter),
	{ 0 },
};

static const struct ks_option_rule rules[] = {
	{ "--off-cpu", .refuses = KS_OFF_CPU_REFUSES, .hint = KS_OFF_CPU_HINT },
	{ "--off-cpu", .refuses = "--event", .hint = "choose among waits as in --off-cpu=blocked" },
	{ 0 },
};

static int write_output(struct ks_cli *cli, const char *path, const struct ks_export_format *format,
			struct ks_export *job, struct ks_error *err)
{
	KS_SCOPED(ks_output_file) file = { 0 };

	KS_TRY(ks_output_file_open(&file, path, cli->inputs, err));
	job->out = fdopen(dup(file.fd), "w");
	if (!job->out)
		return ks_fail(err, ks_errno(), "cannot write %s: %m", file.label);

	int ret = ks_export_write(job, format, err);
	bool failed = ferror(job->out);

	failed |= fclose(job->out) != 0;
	KS_TRY(ret);
	if (failed)
		return ks_fail(err, ks_errno(),
			       "cannot write %s: %m; make room, or name another file with -o",
			       file.label);
	if (job->is_empty)
		return ks_output_file_commit_empty(&file, "there is nothing to export", &cli->notes,
						   err);
	return ks_output_file_commit(&file, err);
}

/* Warns of the options that choose samples, whose values then cannot fail to match. */
static void ignore_sample_options(struct ks_cli *cli)
{
	ks_options_ignore(cli->options,
			  "--event --cpu --guest-pid --guest-comm --comms --dsos --symbols "
			  "--hide-unresolved",
			  "a trace");
	ks_filter_untrack_sample_lists(cli->filter);
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct export_args *args = parsed;
	const struct ks_export_format *format = ks_export_format_find(args->format, args->output);
	KS_AUTO(ks_session) session = NULL;

	if (!format && !args->format && ks_path_is_stdout(args->output))
		return ks_fail(err, -EINVAL,
			       "name a file, as in -o report.html, or give --format to write to "
			       "standard output");
	if (!format)
		return ks_fail(err, -EINVAL, "%s--format takes folded, svg, pprof, trace or html",
			       args->format ? "" : "the name after -o does not tell the format; ");
	if (format->is_binary && ks_path_is_stdout(args->output) && isatty(STDOUT_FILENO))
		return ks_fail(err, -EINVAL, "%s is not written to a terminal; name a file with -o",
			       format->name);
	if (format->has_no_samples && args->off_cpu)
		return ks_fail(
			err, -EINVAL,
			"the trace format cannot show --off-cpu; use folded, svg, pprof or html");
	if (format->has_no_samples)
		ignore_sample_options(cli);
	KS_TRY(ks_cli_read(cli, &args->input, &session, err));

	struct ks_export job = { .session = session,
				 .filter = &args->filter,
				 .host = ks_wants_host(&args->input.guest),
				 .guest = ks_wants_guest(&args->input.guest),
				 .off_cpu = args->off_cpu,
				 .host_if_no_guest = !ks_chose_side(&args->input.guest) };

	KS_TRY(ks_export_choose_event(&job, args->event, err));
	KS_TRY(write_output(cli, args->output, format, &job, err));
	return ks_cli_end_session(session);
}

const struct ks_command ks_cmd_export = {
	.name = "export",
	.summary = "turn a recording into a flame graph, a page, a pprof profile or a trace",
	.topic = KS_TOPIC_OTHER,
	.examples = {
		{ "one page with all that a recording holds",
		  "kvmscope record --full -a sleep 5 && kvmscope export -o report.html" },
		{ "a flame graph of one VM, with what the host did for it",
		  "kvmscope export -i perf.data.kvm --host --vm db --format svg -o db.svg" },
		{ "a flame graph of where the guests' tasks waited",
		  "kvmscope export --off-cpu -o waiting.svg" },
		{ "each vCPU's exits and steal, for Perfetto",
		  "kvmscope export --format trace --time 120.5,121 -o trace.json" },
	},
	.options = options,
	.rules = rules,
	.args_size = sizeof(struct export_args),
	.filter_end = KS_FILTER_IN(struct export_args, filter),
	.run = run,
};
