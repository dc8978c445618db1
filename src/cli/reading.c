#include "cli/reading.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "kvm/exits/salvage.h"
#include "perfdata/format/clocks.h"
#include "perfdata/read/locate.h"

/* The progress bar appears only once reading has taken this long. */
#define QUIET_NS KS_NS_PER_S
#define CLEAR_LINE "\r\033[K"

static void draw_progress(const struct ks_read_progress *progress)
{
	static const char full[] = "==============================";
	const int width = (int)sizeof(full) - 1;
	double done = (double)progress->bytes_read, total = (double)progress->bytes_total;

	if (progress->elapsed_ns < QUIET_NS)
		return;
	if (progress->finished) {
		fputs(CLEAR_LINE, stderr);
	} else if (!progress->bytes_total) {
		fprintf(stderr, CLEAR_LINE "kvmscope: reading, %.1f MB so far", done / 1e6);
	} else {
		double share = KS_MIN(done / total, 1.0);

		fprintf(stderr, CLEAR_LINE "kvmscope: reading [%-*.*s] %3.0f%% of %.0f MB", width,
			(int)(share * width), full, 100 * share, total / 1e6);
	}
}

void ks_cli_show_progress(const struct ks_cli *cli, struct ks_recording *recording)
{
	if (!cli->quiet && isatty(STDERR_FILENO) && ks_text_compare(getenv("TERM"), "dumb"))
		ks_recording_watch(recording, draw_progress);
}

static bool lacks_formats(const struct ks_header *header)
{
	KS_VEC_FOR_EACH(attr, &header->attrs.list)
		if (ks_attr_lacks_format(*attr))
			return true;
	return false;
}

static void salvage_formats(struct ks_cli *cli, struct ks_recording *recording)
{
	const char *name = ks_recording_name(recording);
	bool salvaged = ks_kvm_salvage_formats(recording);
	const struct ks_error *damage = ks_recording_damage(recording);

	if (salvaged)
		ks_warn(&cli->notes,
			"%s lacks its tracepoint formats; kvm_entry and kvm_exit were recognised "
			"by their content, and other tracepoints cannot be read",
			name);
	if (damage)
		ks_error_set(
			&cli->input_fault, -ENODATA, damage->offset,
			"%s is damaged (%s), and the formats of the tracepoints that this needs "
			"are lost; copy it again, or record with kvmscope, whose files stay "
			"readable when cut",
			name, damage->msg);
}

static int resolve_time(struct ks_cli *cli, const struct ks_recording *recording,
			struct ks_error *err)
{
	const struct ks_header *header = ks_recording_header(recording);
	struct ks_time_range *time = &cli->filter->time;

	if (ks_time_range_resolve(time, header, err))
		return ks_error_prefix(err, "%s", ks_recording_name(recording));
	if (!header->last_sample_ns || (time->from_ns <= header->last_sample_ns &&
					(!time->to_ns || time->to_ns >= header->first_sample_ns)))
		return 0;

	KS_AUTO_FREE char *start = ks_recording_start_text(header, KS_TIME_FOR_PEOPLE);
	KS_AUTO_FREE char *began = start ? ks_format("which began at %s, and ", start) : NULL;
	/* Users easily take bare seconds to count from the start of the recording. */
	bool is_bare = !time->from_start && !time->from_time.is_given && !time->to_time.is_given;

	ks_warn(&cli->notes, "--time%s lies outside %s, %swhose samples run from %.6f to %.6f",
		is_bare ? ", which counts from the start only after a +," : "",
		ks_recording_name(recording), began ?: "",
		(double)header->first_sample_ns / KS_NS_PER_S,
		(double)header->last_sample_ns / KS_NS_PER_S);
	return 0;
}

int ks_cli_add_recording(struct ks_cli *cli, const char **path, struct ks_error *err)
{
	KS_AUTO_FREE char *located = NULL;

	KS_TRY(ks_recording_locate(*path, &located, err));
	*path = ks_arena_strdup(&cli->options->arena, located);
	KS_VEC_PUSH(cli->inputs, *path);
	return 0;
}

int ks_cli_open(struct ks_cli *cli, const char *path, const struct ks_symbol_options *symbols,
		struct ks_session **out, struct ks_error *err)
{
	KS_AUTO(ks_recording) recording = NULL;

	KS_TRY(ks_check_symbol_options(symbols, err));
	KS_TRY(ks_cli_add_recording(cli, &path, err));
	KS_TRY(ks_recording_open(path, KS_TIME_ORDER, &recording, err));
	cli->input_fault.code = 0;
	if (cli->filter)
		KS_TRY(resolve_time(cli, recording, err));
	if (lacks_formats(ks_recording_header(recording)))
		salvage_formats(cli, recording);
	ks_cli_show_progress(cli, recording);
	*out = ks_session_new(KS_TAKE(recording), symbols, &cli->notes);
	return 0;
}
