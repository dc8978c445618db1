#include "cli/flight_recording.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cli/dumps.h"

struct flight_run {
	struct ks_record_run run;
	struct ks_flight *flight;
	struct ks_dumps dumps;
	uint64_t next_switch_ns;
};

static void flight_run_fini(struct flight_run *self)
{
	ks_dumps_fini(&self->dumps);
	ks_flight_free(self->flight);
	ks_record_run_fini(&self->run);
}

static int after_round(struct ks_record_run *run, bool is_signalled, struct ks_error *err)
{
	struct flight_run *self = run->context;
	uint64_t period_ns = run->args->series.switch_ns, now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	/* With --overwrite alone there is only the one file, which is written at the end. */
	if (is_signalled && self->dumps.has_timestamps)
		ks_flight_signal(self->flight);
	if (period_ns && now_ns >= self->next_switch_ns) {
		ks_flight_request(self->flight, "the time of --switch-output is up");
		self->next_switch_ns = now_ns + period_ns;
	}
	KS_TRY(ks_flight_work(self->flight, err));
	if (!ks_flight_is_due(self->flight))
		return 0;
	return ks_dumps_write(&self->dumps, self->flight, false, err);
}

static int open_flight(struct flight_run *self, const char *output, struct ks_error *err)
{
	struct ks_record_run *run = &self->run;
	const struct ks_record_args *args = run->args;

	KS_TRY(ks_record_run_open(run, ks_path_is_stdout(output), err));

	uint64_t ring_bytes = args->ring_pages * (uint64_t)getpagesize() *
			      ks_recorder_target(run->recorder)->cpus.len;
	int ret = ks_flight_new(run->recorder, ks_series_flight_options(&args->series, ring_bytes),
				&self->flight, err);

	if (ret == -ENODATA)
		return ks_fail(err, -EINVAL,
			       "--trigger needs the scheduler's events; use it with `record` or "
			       "`vcpu record`");
	KS_TRY(ret);
	KS_TRY(ks_dumps_init(&self->dumps, run->cli, output, &args->series, args->max_bytes, err));
	self->dumps.compression_level = args->compression_level;
	return 0;
}

/* A trigger in the last moments still gets its dump. As in perf, --overwrite always gets one. */
static int write_last_dump(struct flight_run *self, struct ks_error *err)
{
	ks_flight_watch(self->flight);
	if (!self->run.args->series.keep_ns) {
		if (ks_record_run_lacks_vm(&self->run))
			return ks_record_run_explain_no_vm(&self->run, err);
		self->dumps.is_worthless =
			self->run.workload.failed_at_once || !ks_record_run_samples(&self->run);
		self->dumps.is_false_start = self->run.workload.could_not_run;
		ks_flight_request(self->flight, "the recording has ended");
	}
	if (!ks_flight_is_armed(self->flight))
		return 0;
	return ks_dumps_write(&self->dumps, self->flight, true, err);
}

int ks_cli_record_in_flight(struct ks_cli *cli, const struct ks_record_args *args,
			    const struct ks_record_plan *plan, const char *output,
			    struct ks_error *err)
{
	KS_SCOPED(flight_run) self = { .run = ks_record_run_of(cli, args, plan) };

	self.run.after_round = after_round;
	self.run.context = &self;
	self.run.plan.writes_file = self.run.may_be_probe = true;
	KS_TRY(open_flight(&self, output, err));
	KS_TRY(ks_record_run_start(&self.run, err));
	ks_cli_show_notes(cli);

	KS_AUTO_FREE char *doing =
		self.dumps.has_timestamps
			? ks_format("recording into memory, which `kill -USR2 %d` dumps", getpid())
			: ks_strdup("recording into memory");

	ks_record_run_announce(&self.run, doing);
	self.next_switch_ns = ks_clock_ns(CLOCK_MONOTONIC) + args->series.switch_ns;
	KS_TRY(ks_record_run_until(&self.run, UINT64_MAX, err));
	KS_TRY(write_last_dump(&self, err));
	ks_cli_show_notes(cli);
	if (self.dumps.failed)
		return ks_fail(err, -EIO,
			       "%" PRIu64 " of %" PRIu64
			       " dumps could not be written, for the reasons above",
			       self.dumps.failed, self.dumps.failed + self.dumps.written);
	if (!self.dumps.written && args->series.keep_ns && !cli->quiet)
		ks_cli_say("nothing triggered a dump, so no file was written");
	return KS_EXIT_OK;
}
