#include "cli/vcpu_feed.h"

#include <sys/epoll.h>

#include "analysis/vcpu/vcpu_tracker.h"
#include "base/file.h"
#include "capture/host/process.h"
#include "cli/vcpu_recording.h"

/* A shift ends after so many forks, names and mappings, each of which leaves some 300 bytes. */
#define MIN_NEWS 16384
/* Starting one costs as much as the host has tasks, so a large host waits longer. */
#define NEWS_PER_DESCRIBED 4

/* One recorder, and the tracker that it feeds. */
struct shift {
	const struct ks_filter *filter;
	struct ks_recorder *recorder;
	struct ks_vcpu_tracker *tracker;
	uint64_t news, described;
};

struct ks_vcpu_feed {
	struct ks_cli *cli;
	const struct ks_filter *filter;
	struct ks_record_args args;
	struct shift *shift;
	int epoll_fd; /* stays the same from shift to shift */
};

static void free_shift(struct shift *shift)
{
	if (!shift)
		return;
	ks_vcpu_tracker_free(shift->tracker);
	ks_recorder_free(shift->recorder);
	free(shift);
}

void ks_vcpu_feed_free(struct ks_vcpu_feed *feed)
{
	if (!feed)
		return;
	free_shift(feed->shift);
	ks_auto_close(&feed->epoll_fd);
	free(feed);
}

static void track(void *context, const struct ks_event *ev)
{
	struct shift *shift = context;

	if (ev->type == PERF_RECORD_FORK || ev->type == PERF_RECORD_COMM ||
	    ev->type == PERF_RECORD_MMAP2) {
		shift->news += ev->time_ns != 0;
		shift->described += !ev->time_ns;
	}
	ks_vcpu_tracker_add(shift->tracker, ev);
}

static int add_tracker(struct ks_recorder *recorder, const void *context, struct ks_error *err)
{
	struct shift *shift = (struct shift *)context;
	struct ks_stream *stream = ks_recorder_stream(recorder);

	KS_TRY(ks_vcpu_tracker_new(ks_stream_session(stream), shift->filter,
				   (struct ks_vcpu_sink){ 0 }, &shift->tracker, err));
	ks_stream_observe(stream, (struct ks_observer){ track, shift });
	return 0;
}

static int start_shift(struct ks_vcpu_feed *feed, struct shift **out, struct ks_error *err)
{
	struct ks_record_plan plan = ks_vcpu_record_plan(&feed->args);
	struct shift *shift = KS_NEW(struct shift);

	shift->filter = feed->filter;
	plan.no_output = true;
	plan.prepare = add_tracker;
	plan.context = shift;

	int ret = ks_cli_start_recorder(feed->cli, &feed->args, &plan, &(struct ks_workload){ 0 },
					&shift->recorder, err);

	if (!ret && epoll_ctl(feed->epoll_fd, EPOLL_CTL_ADD, ks_recorder_fd(shift->recorder),
			      &(struct epoll_event){ .events = EPOLLIN }))
		ret = ks_fail(err, ks_errno(), "cannot wait for events: %m");
	if (ret)
		free_shift(shift);
	else
		*out = shift;
	return ret;
}

int ks_vcpu_feed_open(struct ks_cli *cli, const struct ks_filter *filter, struct ks_vcpu_feed **out,
		      struct ks_error *err)
{
	KS_AUTO(ks_vcpu_feed) feed = KS_NEW(struct ks_vcpu_feed);

	feed->cli = cli;
	feed->filter = filter;
	feed->args.guest.symbols.no_guest_memory = true;
	feed->args.content.not_synthesized = KS_SYNTH_MAPS;
	feed->args.content.no_bpf_symbols = true;
	feed->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	KS_TRY(start_shift(feed, &feed->shift, err));
	*out = KS_TAKE(feed);
	return 0;
}

int ks_vcpu_feed_fd(const struct ks_vcpu_feed *feed)
{
	return feed->epoll_fd;
}

int ks_vcpu_feed_work(struct ks_vcpu_feed *feed, struct ks_error *err)
{
	return ks_recorder_collect(feed->shift->recorder, err);
}

static int take_budget(struct shift *shift, bool last, struct ks_budget *out, struct ks_error *err)
{
	struct ks_budget *budget = ks_vcpu_tracker_budget(shift->tracker);

	if (last) {
		KS_TRY(ks_recorder_finish(shift->recorder, err));
	} else {
		/* It takes a second round to know that the first one's events are in order. */
		KS_TRY(ks_recorder_collect(shift->recorder, err));
		KS_TRY(ks_recorder_collect(shift->recorder, err));
	}
	last ? ks_vcpu_tracker_finish(shift->tracker) : ks_vcpu_tracker_settle(shift->tracker);

	/* A thread's end may be among what was lost. */
	if (budget->lost_events)
		KS_VEC_FOR_EACH(account, &budget->accounts)
			if (!(*account)->ended &&
			    ks_process_of_thread((*account)->tid) != (*account)->vm_pid)
				ks_vcpu_tracker_end_thread(shift->tracker, (*account)->tid);
	ks_budget_add(out, budget);
	ks_budget_forget_ended(budget);
	ks_budget_restart(budget);
	return 0;
}

int ks_vcpu_feed_read(struct ks_vcpu_feed *feed, bool last, struct ks_budget *out,
		      struct ks_error *err)
{
	struct shift *shift = feed->shift, *next = NULL;
	struct ks_error why_not;

	if (!last && shift->news > MIN_NEWS + NEWS_PER_DESCRIBED * shift->described &&
	    start_shift(feed, &next, &why_not)) {
		ks_warn(&feed->cli->notes, "the events cannot be opened anew: %s", why_not.msg);
		shift->news = 0;
	}

	int ret = take_budget(shift, last || next, out, err);

	if (next) {
		ks_vcpu_tracker_take_over(next->tracker, shift->tracker);
		/* A child that has yet to run its program would keep it in the set. */
		epoll_ctl(feed->epoll_fd, EPOLL_CTL_DEL, ks_recorder_fd(shift->recorder), NULL);
		free_shift(shift);
		feed->shift = next;
		ks_detail(&feed->cli->notes,
			  "a new recorder took over, to forget tasks that have ended");
	}
	return ret;
}
