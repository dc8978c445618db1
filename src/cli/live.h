/*
 * live.h - the loop of the commands that watch the running host.
 *
 * On a terminal it shows the source's view in the terminal interface. Otherwise it prints each
 * interval; and then the totals, if a command of the user's, the target's end or a signal ends it.
 */
#pragma once
#include "capture/events/workload.h"
#include "cli/common.h"
#include "result/view.h"

struct ks_live_args {
	struct ks_output_args output;
	uint64_t delay_ns;
	uint64_t iterations; /* 0: no limit */
};

/* -d, --iterations and the output options. */
extern const struct ks_option ks_live_options[];

#define KS_LIVE_OPTIONS(type, member) KS_OPT_GROUP(type, member, ks_live_options, NULL)

/* Every hook gets view.context. Whoever made that frees it after ks_cli_live(). */
struct ks_live_source {
	struct ks_view view;

	/* Starts measuring. @workload is all zeroes, or forked and yet to run its program. */
	int (*start)(void *context, const struct ks_workload *workload, struct ks_error *err);
	/* Asked once, after the start. @work runs when it can be read, and every KS_ROUND_MS. */
	int (*fd)(void *context);
	int (*work)(void *context, struct ks_error *err);
	/* Whether all that was to be watched has ended. May be NULL. */
	bool (*is_over)(void *context);

	/* From now on the view shows the time since the last call. With @last, measuring stops. */
	int (*end_interval)(void *context, bool last, struct ks_error *err);
	/* After the last interval: from now on the view shows the sum of them all. */
	void (*show_totals)(void *context);
	/* What is printed off a terminal. NULL: the view's first level, for all VMs. */
	struct ks_result *(*printed)(void *context);
};

/*
 * Whether this run can end with totals, which take memory for each VM that ran. The terminal
 * interface gives way to them only when it @has_target, and that ends.
 */
bool ks_cli_live_may_total(const struct ks_cli *cli, const struct ks_live_args *args,
			   bool has_target);

/* Runs the command in @cli's operands, if there is one. Returns an exit status, or fails. */
KS_MUST_CHECK int ks_cli_live(struct ks_cli *cli, const struct ks_live_args *args,
			      const struct ks_live_source *source, struct ks_error *err);

/* Keeps the memory of a command flat that may run for days. ks_cli_live() does it itself. */
void ks_cli_prepare_long_run(struct ks_cli *cli);
