#include "cli/flight_worker.h"

#include <stdio.h>

#include "base/clock.h"
#include "cli/dumps.h"
#include "live/evidence.h"
#include "live/guest_watch.h"
#include "perfdata/chunks/wait_chunks.h"

/* By then the recorder has met its guests' usual programs, and so has its usual size. */
#define SETTLING_NS (60 * KS_NS_PER_S)

struct flight_run {
	struct ks_channel *channel;
	struct ks_cli cli;
	struct ks_live live;
	struct ks_recorder *recorder; /* belongs to @live */
	struct ks_flight *flight;
	struct ks_guest_watch guests;
	struct ks_dumps dumps;
	uint64_t start_ns, next_report_ns;
};

static int open_dumps(const struct ks_flight_worker *worker, struct ks_dumps *dumps,
		      struct ks_cli *cli, struct ks_error *err)
{
	return ks_dumps_init(dumps, cli, worker->output, &worker->args.series,
			     worker->args.max_bytes, err);
}

int ks_flight_worker_prepare(struct ks_flight_worker *worker, const char *folder,
			     struct ks_error *err)
{
	KS_SCOPED(ks_dumps) trial = { 0 };

	worker->output = ks_format("%s/flight", folder);
	worker->plan = ks_evidence_plan();
	if (!worker->args.guest.symbols.no_guest_memory)
		worker->plan.off_cpu = KS_WAIT_BIT(KS_WAIT_BLOCKED);
	worker->plan.writes_file = true;
	KS_TRY(ks_cli_fill_plan(worker->cli, &worker->args, &worker->plan, err));
	if (mkdir(folder, 0700) && errno != EEXIST)
		return ks_fail(err, ks_errno(),
			       "cannot make the folder %s: %m; give another --dump-dir", folder);
	if (open_dumps(worker, &trial, worker->cli, err))
		return ks_fail(err, err->code,
			       "no dump can be written in %s: %s; give another --dump-dir", folder,
			       strerror(-err->code));
	return 0;
}

void ks_flight_worker_fini(struct ks_flight_worker *worker)
{
	free(worker->output);
}

static void flight_run_fini(struct flight_run *self)
{
	ks_dumps_fini(&self->dumps);
	ks_guest_watch_fini(&self->guests);
	ks_flight_free(self->flight);
	ks_live_fini(&self->live);
	ks_notes_fini(&self->cli.notes);
}

/* The limits hold across restarts, or a server that kept failing would fill its disk. */
static int start(struct flight_run *self, const struct ks_flight_worker *worker,
		 struct ks_error *err)
{
	struct ks_meter *meter;

	KS_TRY(open_dumps(worker, &self->dumps, &self->cli, err));
	ks_file_series_resume(&self->dumps.series, worker->output);
	KS_TRY(ks_live_add(&self->live, &ks_recorder_meter, &worker->plan, &meter, err));
	self->recorder = meter->recorder;
	KS_TRY(ks_flight_new(self->recorder, ks_series_flight_options(&worker->args.series, 0),
			     &self->flight, err));
	ks_guest_watch_observe(&self->guests, self->recorder, worker->filter);
	ks_live_wake_on(&self->live, self->channel->orders_fd, POLLIN);
	KS_TRY(ks_recorder_start(self->recorder, err));
	self->start_ns = ks_clock_ns(CLOCK_MONOTONIC);
	return 0;
}

static int dump(struct flight_run *self, bool has_finished, struct ks_error *err)
{
	struct ks_dump_report report = { 0 };
	uint64_t failed = self->dumps.failed;

	snprintf(report.trigger, sizeof(report.trigger), "%s",
		 ks_flight_trigger_name(self->flight));
	KS_TRY(ks_dumps_write(&self->dumps, self->flight, has_finished, err));
	report.is_lost = self->dumps.failed > failed;
	ks_channel_send(self->channel, KS_MESSAGE_DUMP, &report, sizeof(report));
	return 0;
}

static void report_if_due(struct flight_run *self)
{
	const struct ks_stream *stream = ks_recorder_stream(self->recorder);
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (now_ns < self->next_report_ns)
		return;
	self->next_report_ns = now_ns + KS_HEARTBEAT_NS;
	ks_channel_report(self->channel, &self->guests);
	if (now_ns - self->start_ns >= SETTLING_NS && !ks_flight_is_armed(self->flight))
		ks_channel_renew_if_grown(self->channel, ks_stream_size(stream));
}

/* Returns whether the recorder is to go on. */
static bool take_orders(struct flight_run *self)
{
	for (struct ks_worker_order order; ks_channel_take_order(self->channel, &order);) {
		if (order.kind == KS_ORDER_STOP)
			return false;
		ks_flight_signal(self->flight);
	}
	return true;
}

int ks_flight_worker_run(const void *context, struct ks_channel *channel, struct ks_error *err)
{
	const struct ks_flight_worker *worker = context;
	KS_SCOPED(flight_run) self = { channel, *worker->cli, .live.filter = worker->filter };

	self.cli.notes = (struct ks_notes){ .few_details = worker->cli->notes.few_details };
	self.live.no_bpf = worker->no_bpf;
	self.live.notes = &self.cli.notes;
	KS_TRY(start(&self, worker, err));
	while (take_orders(&self)) {
		KS_TRY(ks_live_work(&self.live, err));
		KS_TRY(ks_flight_work(self.flight, err));
		if (ks_flight_is_due(self.flight))
			KS_TRY(dump(&self, false, err));
		ks_cli_show_notes(&self.cli);
		report_if_due(&self);
		ks_live_wait(&self.live, UINT64_MAX);
	}
	/* A trigger in the last moments still gets its dump. */
	KS_TRY(ks_recorder_finish(self.recorder, err));
	ks_flight_watch(self.flight);
	return ks_flight_is_armed(self.flight) ? dump(&self, true, err) : 0;
}
