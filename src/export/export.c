#include "export/export.h"

#include "analysis/overview/overview.h"
#include "analysis/overview/slices.h"
#include "analysis/profile/named_stacks.h"
#include "analysis/profile/off_cpu.h"
#include "analysis/report/report.h"
#include "output/folded.h"
#include "output/html.h"
#include "output/pprof.h"
#include "output/svg.h"
#include "output/trace.h"

/* Passes the samples of one event to a profile, and measures the time that they span. */
struct stack_reader {
	const struct ks_export *job;
	struct ks_profile *profile;
	struct ks_series_set *times; /* counts the samples of each entry; may be NULL */
	uint64_t first_ns, last_ns;
};

static void add_to_profile(void *context, const struct ks_event *ev)
{
	struct stack_reader *reader = context;

	if (ev->type == PERF_RECORD_SAMPLE) {
		if (ev->attr != reader->job->event ||
		    !ks_filter_takes_time(reader->job->filter, ev->time_ns))
			return;
		reader->first_ns = KS_MIN(reader->first_ns, ev->time_ns);
		reader->last_ns = KS_MAX(reader->last_ns, ev->time_ns);
	}

	uint32_t entry = ks_profile_place_event(reader->profile, ev);

	if (reader->times && entry != KS_NO_ENTRY)
		ks_series_add(reader->times, entry, ev->time_ns, 1);
}

/* Reads all of the recording, for the session's other observers too. It may return NULL. */
static struct ks_stacks *read_samples(const struct ks_export *job, struct ks_series_set *times)
{
	struct ks_report_options wanted = { .host = job->host, .guest = job->guest };
	KS_AUTO(ks_profile)
	profile = ks_profile_new(job->session, job->filter, KS_STACKS_DETAILS);
	struct stack_reader reader = { job, profile, times, .first_ns = UINT64_MAX };

	ks_session_observe(job->session,
			   (struct ks_observer){ add_to_profile, .context = &reader });
	ks_session_run(job->session);
	if (!job->event)
		return NULL;
	ks_report_settle(profile, &wanted, job->host_if_no_guest);

	struct ks_stacks *stacks =
		ks_named_stacks(profile, job->event, wanted.host, wanted.guest, times);

	stacks->duration_ns = reader.last_ns - KS_MIN(reader.first_ns, reader.last_ns);
	return stacks;
}

static int read_waits(const struct ks_export *job, struct ks_stacks **out, struct ks_error *err)
{
	KS_AUTO(ks_profile) profile = ks_profile_new(job->session, job->filter, KS_STACKS_DETAILS);
	struct ks_off_cpu_summary summary;

	KS_TRY(ks_off_cpu_read(profile, job->off_cpu, &summary, err));
	*out = ks_named_waits(profile, NULL);
	(*out)->duration_ns = summary.sampled_ns;
	if (!(job->off_cpu & KS_WAIT_BIT(KS_WAIT_IDLE)) && summary.waited_ns[KS_WAIT_IDLE])
		ks_notes_add(
			job->session->notes, (*out)->samples ? KS_NOTE_DETAIL : KS_NOTE_WARNING,
			"tasks that sleep since before the recording are left out; --off-cpu=all "
			"shows them");
	return 0;
}

static int export_stacks(struct ks_export *job, void (*render)(FILE *, const struct ks_stacks *),
			 struct ks_error *err)
{
	if (!job->event && !job->off_cpu)
		return ks_fail(
			err, -ENODATA,
			"%s holds only tracepoints; make a profile with `kvmscope record`, or "
			"name one of them with --event",
			ks_recording_name(job->session->recording));

	KS_AUTO(ks_stacks) stacks = NULL;

	if (job->off_cpu)
		KS_TRY(read_waits(job, &stacks, err));
	else
		stacks = read_samples(job, NULL);

	KS_AUTO_FREE char *cuts = ks_stacks_describe_cuts(stacks);

	/* The other formats have room to say so themselves. */
	if (cuts && render == ks_render_folded)
		ks_warn(job->session->notes, "%s, so the callers' shares are too low", cuts);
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

static int export_trace(struct ks_export *job, struct ks_error *err)
{
	KS_SCOPED(ks_trace) trace = { 0 };
	KS_AUTO(ks_slices) slices = NULL;

	if (ks_slices_new(job->session, job->filter, ks_trace_sink(&trace), &slices, err))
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

/* Whether any analysis has found something. */
static bool has_rows(const struct ks_page *page)
{
	KS_VEC_FOR_EACH(part, &page->parts)
		KS_VEC_FOR_EACH(table, &part->result->all_tables)
			if ((*table)->rows.len)
				return true;
	return false;
}

/* Without --off-cpu the page has waits if the recording has, and says on itself what they lack. */
static int add_waits(struct ks_export *job, const struct ks_waits *waits, struct ks_page *page,
		     struct ks_error *err)
{
	KS_AUTO(ks_profile) profile = ks_profile_new(job->session, job->filter, KS_STACKS_DETAILS);
	unsigned int usual = KS_WAIT_BIT(KS_WAIT_BLOCKED) | KS_WAIT_BIT(KS_WAIT_SLEEPING);
	struct ks_error why;

	if (job->off_cpu) {
		KS_TRY(ks_off_cpu_add(profile, waits, job->off_cpu, job->session->notes, err));
	} else if (ks_off_cpu_add(profile, waits, usual, NULL, &why)) {
		ks_page_add_gap(
			page, "waits", NULL, -1,
			"the recording has no stacks of waiting tasks; record with `--off-cpu`");
		return 0;
	}
	KS_VEC_FOR_EACH(item, &waits->vms) {
		const struct ks_waits_of_vm *of_vm = *item;

		if (of_vm->obstacle || of_vm->is_partial)
			ks_page_add_gap(page, "waits", ks_machine_name(waits->machines, of_vm->vm),
					of_vm->vm->pid,
					of_vm->obstacle
						?: "a part of its task list could not be read");
	}
	page->off_cpu.stacks = ks_named_waits(profile, waits->times);
	return 0;
}

static bool has_samples(const struct ks_page_profile *profile)
{
	return profile->stacks && profile->stacks->samples;
}

static int export_page(struct ks_export *job, struct ks_error *err)
{
	KS_AUTO(ks_overview)
	overview = ks_overview_new(job->session, job->filter, job->event);
	const struct ks_series_set no_times = { ks_overview_axis(overview), .width = 1 };
	KS_SCOPED(ks_page)
	page = { ks_result_new(), .on_cpu.times = no_times, .off_cpu.times = no_times };
	KS_SCOPED(ks_waits)
	waits = { job->session->machines, job->filter, .times = &page.off_cpu.times };

	ks_session_observe(job->session, ks_waits_observer(&waits));
	page.on_cpu.stacks = read_samples(job, &page.on_cpu.times);
	if (!page.on_cpu.stacks)
		ks_page_add_gap(
			&page, "flame", NULL, -1,
			"the recording has no profile; record with `kvmscope record --full`");
	KS_TRY(add_waits(job, &waits, &page, err));
	KS_VEC_FOR_EACH(of_vm, &waits.vms)
		ks_overview_add_vm(overview, (*of_vm)->vm);
	ks_overview_finish(overview, &page);
	if (!page.on_cpu.stacks && !page.off_cpu.stacks && !ks_page_find(&page, "exits"))
		return ks_fail(
			err, -ENODATA,
			"%s holds no profile and no exits; record with `kvmscope record --full`",
			ks_recording_name(job->session->recording));
	ks_session_note_faults(job->session);
	ks_filter_note_unmatched(job->filter, "in the recording", job->session->notes);
	ks_overview_add_warnings(overview, &page);
	job->is_empty =
		!has_samples(&page.on_cpu) && !has_samples(&page.off_cpu) && !has_rows(&page);
	ks_render_html(job->out, &page);
	return 0;
}

static const struct ks_export_format formats[] = {
	{ "folded", { ".folded" }, .render = ks_render_folded },
	{ "svg", { ".svg" }, .render = ks_render_svg },
	{ "pprof", { ".pb.gz", ".pprof" }, .render = render_pprof, .is_binary = true },
	{ "trace", { ".json" }, .write = export_trace, .has_no_samples = true },
	{ "html", { ".html", ".htm" }, .write = export_page },
};

static bool suits_name(const struct ks_export_format *format, const char *path)
{
	size_t len = strlen(path);

	for (size_t i = 0; i < KS_ARRAY_LEN(format->suffixes) && format->suffixes[i]; i++)
		if (!strcasecmp(path + len - KS_MIN(len, strlen(format->suffixes[i])),
				format->suffixes[i]))
			return true;
	return false;
}

const struct ks_export_format *ks_export_format_find(const char *name, const char *path)
{
	for (size_t i = 0; i < KS_ARRAY_LEN(formats); i++)
		if (name ? !strcmp(name, formats[i].name) : suits_name(&formats[i], path))
			return &formats[i];
	return NULL;
}

int ks_export_choose_event(struct ks_export *job, const char *name, struct ks_error *err)
{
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

int ks_export_write(struct ks_export *job, const struct ks_export_format *format,
		    struct ks_error *err)
{
	return format->render ? export_stacks(job, format->render, err) : format->write(job, err);
}
