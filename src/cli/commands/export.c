#include "analysis/overview/overview.h"
#include "analysis/overview/slices.h"
#include "analysis/profile/named_stacks.h"
#include "analysis/report/report.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/options/profile_options.h"
#include "cli/output_file.h"
#include "output/folded.h"
#include "output/html.h"
#include "output/pprof.h"
#include "output/svg.h"
#include "output/trace.h"

struct export_args {
	struct ks_input_args input;
	struct ks_guest_args guest;
	struct ks_filter filter;
	const char *format, *output, *event;
};

static const struct ks_option options[] = {
	KS_OPT(struct export_args, format, .name = "format", .is_words = true, .value = "FORMAT",
	       .help = "folded, svg, pprof, trace or html (default: as the name after -o ends)"),
	KS_OPT(struct export_args, output, .name = "output", .letter = 'o', .value = "FILE",
	       .preset = "-", .help = "where to write; - is standard output"),
	KS_INPUT_OPTIONS(struct export_args, input),
	KS_OPT(struct export_args, event, .name = "event", .letter = 'e', .value = "NAME",
	       .help = "whose stacks to take (default: the first that is no tracepoint)"),
	KS_SELECTION_OPTIONS(struct export_args, filter),
	KS_OPT(struct export_args, filter.pids, .letter = 'p', .value = "PID,..."),
	KS_OPT(struct export_args, filter.named_only, .name = "hide-unresolved", .letter = 'U',
	       .help = "leave out samples whose code has no name"),
	KS_OPT_REFUSED("percent-limit", 0, "a flame graph leaves out what is too narrow to see"),
	KS_RECORDED_GUEST_OPTIONS(struct export_args, guest),
	KS_VMLINUX_OPTION(struct export_args, guest),
	{ 0 },
};

struct job {
	struct ks_cli *cli;
	const struct export_args *args;
	struct ks_session *session;
	const struct ks_attr *event; /* that of the stacks; may be NULL for a page */
	FILE *out;
	bool is_empty; /* what was written shows no sample and no exit */
};

/* Passes the samples of one event to a profile, and measures the time that they span. */
struct stack_reader {
	const struct job *job;
	struct ks_profile *profile;
	uint64_t first_ns, last_ns;
};

static void add_to_profile(void *context, const struct ks_event *ev)
{
	struct stack_reader *reader = context;

	if (ev->type == PERF_RECORD_SAMPLE) {
		if (ev->attr != reader->job->event ||
		    !ks_filter_takes_time(&reader->job->args->filter, ev->time_ns))
			return;
		reader->first_ns = KS_MIN(reader->first_ns, ev->time_ns);
		reader->last_ns = KS_MAX(reader->last_ns, ev->time_ns);
	}
	ks_profile_add(reader->profile, ev);
}

/* Reads all of the recording, for the session's other observers too. */
static struct ks_stacks *read_stacks(const struct job *job)
{
	const struct ks_guest_args *sides = &job->args->guest;
	struct ks_report_options wanted = { .host = ks_wants_host(sides),
					    .guest = ks_wants_guest(sides) };
	KS_AUTO(ks_profile)
	profile = ks_profile_new(job->session, &job->args->filter, KS_STACKS_DETAILS);
	struct stack_reader reader = { job, profile, .first_ns = UINT64_MAX };

	ks_session_observe(job->session,
			   (struct ks_observer){ add_to_profile, .context = &reader });
	ks_session_run(job->session);
	if (!job->event)
		return NULL;
	ks_report_settle(profile, &wanted, !sides->host.given && !sides->guest.given);

	struct ks_stacks *stacks = ks_named_stacks(profile, job->event, wanted.host, wanted.guest);

	stacks->duration_ns = reader.last_ns - KS_MIN(reader.first_ns, reader.last_ns);
	return stacks;
}

static int export_stacks(struct job *job, void (*render)(FILE *, const struct ks_stacks *),
			 struct ks_error *err)
{
	if (!job->event)
		return ks_fail(
			err, -ENODATA,
			"%s holds only tracepoints; make a profile with `kvmscope record`, or "
			"name one of them with --event",
			ks_recording_name(job->session->recording));

	KS_AUTO(ks_stacks) stacks = read_stacks(job);
	KS_AUTO_FREE char *cuts = ks_stacks_describe_cuts(stacks);

	/* The other formats have room to say so themselves. */
	if (cuts && render == ks_render_folded)
		ks_warn(job->session->notes, "%s, so their callers get too little", cuts);
	job->is_empty = !stacks->samples;
	render(job->out, stacks);
	return 0;
}

static void render_pprof(FILE *out, const struct ks_stacks *stacks)
{
	KS_SCOPED(ks_buf) bytes = { 0 };

	ks_render_pprof(&bytes, stacks);
	fwrite(bytes.items, 1, bytes.len, out);
}

static int export_trace(struct job *job, struct ks_error *err)
{
	KS_SCOPED(ks_trace) trace = { 0 };
	KS_AUTO(ks_slices) slices = NULL;

	if (ks_slices_new(job->session, &job->args->filter, ks_trace_sink(&trace), &slices, err))
		return ks_error_prefix(err, "%s", ks_recording_name(job->session->recording));
	trace.out = job->out;
	for (const struct ks_event *ev;
	     !ferror_unlocked(job->out) && (ev = ks_session_next(job->session));)
		ks_slices_add(slices, ev);
	ks_slices_finish(slices);
	job->is_empty = !trace.begun;
	ks_trace_end(&trace);
	return 0;
}

static bool has_part(const struct ks_page *page, const char *key)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		if (!strcmp(part->key, key))
			return true;
	return false;
}

static bool has_rows(const struct ks_page *page)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		KS_VEC_FOR_EACH(table, &part->result->all_tables)
			if ((*table)->rows.len)
				return true;
	return false;
}

static int export_page(struct job *job, struct ks_error *err)
{
	KS_AUTO(ks_overview)
	overview = ks_overview_new(job->session, &job->args->filter, job->event);
	KS_SCOPED(ks_page) page = { .stacks = read_stacks(job) };

	ks_overview_finish(overview, &page);
	if (!page.stacks && !has_part(&page, "exits"))
		return ks_fail(
			err, -ENODATA,
			"%s holds no profile and no exits; record with `kvmscope record --full`",
			ks_recording_name(job->session->recording));
	ks_session_note_faults(job->session);
	ks_cli_note_unmatched(job->cli);
	ks_overview_add_warnings(overview, &page);
	job->is_empty = !(page.stacks && page.stacks->samples) && !has_rows(&page);
	ks_render_html(job->out, &page);
	return 0;
}

/* A format either renders stacks, or has an export of its own. */
static const struct format {
	const char *name, *suffixes[2];
	void (*render)(FILE *out, const struct ks_stacks *stacks);
	int (*export)(struct job *job, struct ks_error *err);
	bool is_binary;
} formats[] = {
	{ "folded", { ".folded" }, .render = ks_render_folded },
	{ "svg", { ".svg" }, .render = ks_render_svg },
	{ "pprof", { ".pb.gz", ".pprof" }, .render = render_pprof, .is_binary = true },
	{ "trace", { ".json" }, .export = export_trace },
	{ "html", { ".html", ".htm" }, .export = export_page },
};

static bool suits_name(const struct format *format, const char *path)
{
	size_t len = strlen(path);

	for (size_t i = 0; i < KS_ARRAY_LEN(format->suffixes) && format->suffixes[i]; i++)
		if (!strcasecmp(path + len - KS_MIN(len, strlen(format->suffixes[i])),
				format->suffixes[i]))
			return true;
	return false;
}

static const struct format *find_format(const struct export_args *args)
{
	for (const struct format *format = formats; format < formats + KS_ARRAY_LEN(formats);
	     format++)
		if (args->format ? !strcmp(args->format, format->name)
				 : suits_name(format, args->output))
			return format;
	return NULL;
}

static int find_event(struct job *job, struct ks_error *err)
{
	const char *name = job->args->event;
	KS_SCOPED(ks_buf) names = { 0 };

	job->event = name ? NULL : ks_sampling_event(job->session->header);
	KS_VEC_FOR_EACH(attr, &job->session->header->attrs.list) {
		if (name && !job->event && !strcmp((*attr)->name, name))
			job->event = *attr;
		ks_buf_format(&names, " %s", (*attr)->name);
	}
	if (name && !job->event)
		return ks_fail(err, -ENODATA, "%s has no event '%s'; choose from:%s",
			       ks_recording_name(job->session->recording), name,
			       ks_buf_text(&names));
	return 0;
}

static int write_output(struct job *job, const struct format *format, struct ks_error *err)
{
	KS_SCOPED(ks_output_file) file = { 0 };

	KS_TRY(ks_output_file_open(&file, job->args->output, job->cli->inputs, err));
	job->out = fdopen(dup(file.fd), "w");
	if (!job->out)
		return ks_fail(err, ks_errno(), "cannot write %s: %m", file.label);

	int ret =
		format->render ? export_stacks(job, format->render, err) : format->export(job, err);
	bool failed = ferror(job->out);

	failed |= fclose(job->out) != 0;
	KS_TRY(ret);
	if (failed)
		return ks_fail(err, ks_errno(),
			       "cannot write %s: %m; make room, or name another file with -o",
			       file.label);
	if (job->is_empty)
		return ks_output_file_commit_empty(&file, "there is nothing to export",
						   &job->cli->notes, err);
	return ks_output_file_commit(&file, err);
}

/* A trace holds no samples. */
static void ignore_sample_options(struct ks_cli *cli)
{
	bool **matched = cli->filter->matched;

	ks_options_ignore(cli->options, "--event --comms --cpu --dsos --symbols --hide-unresolved",
			  "a trace");
	matched[KS_LIST_COMMS] = matched[KS_LIST_CPUS] = NULL;
	matched[KS_LIST_DSOS] = matched[KS_LIST_SYMBOLS] = NULL;
}

static int run(struct ks_cli *cli, const void *parsed, struct ks_error *err)
{
	const struct export_args *args = parsed;
	const char *input = args->input.path ?: ks_default_file(&args->guest);
	const struct format *format = find_format(args);
	KS_AUTO(ks_session) session = NULL;

	if (!format && !args->format && ks_path_is_stdout(args->output))
		return ks_fail(err, -EINVAL,
			       "name a file, as in -o report.html, or give --format to write to "
			       "standard output");
	if (!format)
		return ks_fail(err, -EINVAL, "%s--format takes folded, svg, pprof, trace or html",
			       args->format ? "" : "the name after -o does not tell the format; ");
	if (format->is_binary && ks_path_is_stdout(args->output) && isatty(STDOUT_FILENO))
		return ks_fail(err, -EINVAL, "%s is not for a terminal; name a file with -o",
			       format->name);
	if (format->export == export_trace)
		ignore_sample_options(cli);
	KS_TRY(ks_cli_open(cli, input, &args->guest.symbols, &session, err));

	struct job job = { cli, args, .session = session };

	KS_TRY(find_event(&job, err));
	KS_TRY(write_output(&job, format, err));
	ks_session_note_faults(session);
	return ks_recording_damage(session->recording) ? KS_EXIT_DAMAGED : KS_EXIT_OK;
}

static const char *const examples[] = {
	"one page with all that a recording holds",
	"kvmscope record --full -a sleep 5 && kvmscope export -o report.html",
	"a flame graph of one VM, with what the host did for it",
	"kvmscope export -i perf.data.kvm --host --vm db --format svg -o db.svg",
	"each vCPU's exits and steal, for Perfetto",
	"kvmscope export --format trace --time 120.5,121 -o trace.json",
	NULL,
};

const struct ks_command ks_cmd_export = {
	.name = "export",
	.summary = "turn a recording into a flame graph, a page, a pprof profile or a trace",
	.topic = KS_TOPIC_OTHER,
	.examples = examples,
	.options = options,
	.args_size = sizeof(struct export_args),
	.filter_end = KS_FILTER_IN(struct export_args, filter),
	.run = run,
};
