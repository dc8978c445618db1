#include "serve/profile_worker.h"

#include "base/clock.h"
#include "live/guest_watch.h"
#include "live/profiler.h"
#include "output/pprof.h"

struct worker {
	struct ks_channel *channel;
	struct ks_record_plan plan;
	struct ks_notes notes;
	struct ks_live live;
	struct ks_recorder *recorder; /* belongs to @live */
	struct ks_guest_watch guests;
	struct ks_profiler *profiler;

	uint64_t serial, end_ns; /* of the profile that is being taken; or 0 */
	uint64_t next_report_ns;
	bool is_done;
};

static void worker_fini(struct worker *self)
{
	ks_profiler_free(self->profiler);
	ks_guest_watch_fini(&self->guests);
	ks_live_fini(&self->live);
	ks_notes_fini(&self->notes);
}

static int start(struct worker *self, struct ks_error *err)
{
	struct ks_meter *meter;

	if (ks_profile_worker_stays(&self->plan))
		ks_guest_watch_attach_all(&self->guests, &self->plan);
	KS_TRY(ks_live_add(&self->live, &ks_recorder_meter, &self->plan, &meter, err));
	self->recorder = meter->recorder;
	self->profiler = ks_profiler_new(self->recorder, self->live.filter);
	ks_guest_watch_observe(&self->guests, self->recorder, self->live.filter);
	ks_live_wake_on(&self->live, self->channel->orders_fd, POLLIN);
	KS_TRY(ks_recorder_start(self->recorder, err));
	ks_profiler_work(self->profiler);
	ks_channel_send_notes(self->channel, &self->notes);
	return 0;
}

static int take_orders(struct worker *self, struct ks_error *err)
{
	struct ks_worker_order order;

	while (!self->is_done && ks_channel_take_order(self->channel, &order)) {
		bool begins = order.kind == KS_ORDER_PROFILE;

		KS_TRY(begins ? ks_profiler_begin(self->profiler, err)
			      : ks_profiler_cancel(self->profiler, err));
		self->serial = order.serial;
		self->end_ns = begins ? ks_clock_ns(CLOCK_MONOTONIC) + order.duration_ns : 0;
		self->is_done = order.kind == KS_ORDER_STOP;
	}
	return 0;
}

static void report(struct worker *self)
{
	ks_channel_report(self->channel, &self->guests);
	self->next_report_ns = ks_clock_ns(CLOCK_MONOTONIC) + KS_HEARTBEAT_NS;
}

static int send_profile(struct worker *self, struct ks_error *err)
{
	KS_AUTO(ks_stacks) stacks = NULL;
	KS_SCOPED(ks_buf) packed = { 0 };
	KS_SCOPED(ks_buf) message = { 0 };

	self->end_ns = 0;
	self->is_done = !ks_profile_worker_stays(&self->plan);
	KS_TRY(ks_profiler_end(self->profiler, self->is_done, &stacks, err));
	ks_render_pprof(&packed, stacks);
	ks_buf_u64(&message, self->serial);
	ks_buf_put(&message, packed.items, packed.len);
	report(self);
	ks_channel_send_notes(self->channel, &self->notes);
	ks_channel_send(self->channel, KS_MESSAGE_PROFILE, message.items, message.len);
	return 0;
}

/* Between profiles, a round for each report is enough. */
static void wait_for_work(struct worker *self)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t left_ns = self->next_report_ns - KS_MIN(self->next_report_ns, now_ns);

	if (self->end_ns)
		ks_live_wait(&self->live, self->end_ns);
	else
		poll(self->live.waits.items, self->live.waits.len,
		     (int)(left_ns / KS_NS_PER_MS) + 1);
}

int ks_profile_worker_run(const struct ks_record_plan *plan, const struct ks_filter *filter,
			  struct ks_channel *channel, struct ks_error *err)
{
	KS_SCOPED(worker) self = { channel, *plan, .live.filter = filter };

	self.live.notes = &self.notes;
	KS_TRY(start(&self, err));
	while (!self.is_done) {
		KS_TRY(take_orders(&self, err));
		if (self.end_ns && ks_clock_ns(CLOCK_MONOTONIC) >= self.end_ns) {
			KS_TRY(send_profile(&self, err));
			ks_channel_renew_if_grown(channel, 0);
			continue;
		}
		KS_TRY(ks_live_work(&self.live, err));
		ks_profiler_work(self.profiler);
		if (ks_clock_ns(CLOCK_MONOTONIC) >= self.next_report_ns)
			report(&self);
		wait_for_work(&self);
	}
	return 0;
}
