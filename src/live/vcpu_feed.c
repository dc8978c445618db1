#include "live/vcpu_feed.h"

#include "analysis/vcpu/vcpu_tracker.h"
#include "capture/host/process.h"
#include "cli/vcpu_recording.h"

struct ks_vcpu_feed {
	const struct ks_filter *filter;
	struct ks_record_args args;
	struct ks_recorder *recorder;
	struct ks_vcpu_tracker *tracker;
};

void ks_vcpu_feed_free(struct ks_vcpu_feed *feed)
{
	if (!feed)
		return;
	ks_vcpu_tracker_free(feed->tracker);
	ks_recorder_free(feed->recorder);
	free(feed);
}

static int add_tracker(struct ks_recorder *recorder, const void *context, struct ks_error *err)
{
	struct ks_vcpu_feed *feed = (struct ks_vcpu_feed *)context;
	struct ks_stream *stream = ks_recorder_stream(recorder);

	KS_TRY(ks_vcpu_tracker_new(ks_stream_session(stream), feed->filter,
				   (struct ks_vcpu_sink){ 0 }, &feed->tracker, err));
	ks_stream_observe(stream, ks_vcpu_tracker_observer(feed->tracker));
	return 0;
}

int ks_vcpu_feed_open(struct ks_cli *cli, const struct ks_filter *filter, struct ks_vcpu_feed **out,
		      struct ks_error *err)
{
	KS_AUTO(ks_vcpu_feed) feed = KS_NEW(struct ks_vcpu_feed);
	struct ks_record_plan plan = ks_vcpu_record_plan(&feed->args);

	feed->filter = filter;
	feed->args.content.no_code = true;
	plan.prepare = add_tracker;
	plan.context = feed;
	KS_TRY(ks_cli_start_recorder(cli, &feed->args, &plan, &(struct ks_workload){ 0 },
				     &feed->recorder, err));
	*out = KS_TAKE(feed);
	return 0;
}

int ks_vcpu_feed_fd(const struct ks_vcpu_feed *feed)
{
	return ks_recorder_fd(feed->recorder);
}

int ks_vcpu_feed_work(struct ks_vcpu_feed *feed, struct ks_error *err)
{
	return ks_recorder_collect(feed->recorder, err);
}

int ks_vcpu_feed_read(struct ks_vcpu_feed *feed, bool last, struct ks_budget *out,
		      struct ks_error *err)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(feed->tracker);

	if (last) {
		KS_TRY(ks_recorder_finish(feed->recorder, err));
		ks_vcpu_tracker_finish(feed->tracker);
	} else {
		/* It takes a second round to know that the first one's events are in order. */
		KS_TRY(ks_recorder_collect(feed->recorder, err));
		KS_TRY(ks_recorder_collect(feed->recorder, err));
		ks_vcpu_tracker_settle(feed->tracker);
	}

	/* A thread's end may be among what was lost. */
	if (budget->lost_events)
		KS_VEC_FOR_EACH(account, &budget->accounts)
			if (!(*account)->ended &&
			    ks_process_of_thread((*account)->tid) != (*account)->vm_pid)
				ks_vcpu_tracker_end_thread(feed->tracker, (*account)->tid);
	ks_budget_add(out, budget);
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
	return 0;
}
