#include "cli/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"

#define QUIET_NS KS_NS_PER_S
#define CLEAR_LINE "\r\033[K"

static void draw(const struct ks_read_progress *progress)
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

void ks_progress_show(const struct ks_cli *cli, struct ks_recording *recording)
{
	if (!cli->quiet && isatty(STDERR_FILENO) && ks_text_compare(getenv("TERM"), "dumb"))
		ks_recording_watch(recording, draw);
}

void ks_progress_yield_to_output(struct ks_recording *recording)
{
	/* A pipe leads to the same terminal as a rule, through a pager or a filter. */
	if (isatty(STDOUT_FILENO) || lseek(STDOUT_FILENO, 0, SEEK_CUR) < 0)
		ks_recording_watch(recording, NULL);
}
