#include "capture/guests/off_cpu_annotator.h"

#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "capture/annotate/clock_marker.h"
#include "capture/guests/recorded_guest.h"
#include "capture/guests/wait_log.h"
#include "perfdata/chunks/wait_chunks.h"

/* This is no round number, so that it does not keep step with a guest's timers. */
#define TICK_NS (91 * KS_NS_PER_MS)
/* A tick takes at most this long, since the rings fill meanwhile. The last has none to fear. */
#define SLICE_NS (20 * KS_NS_PER_MS)
#define LAST_SLICE_NS (250 * KS_NS_PER_MS)
/* Every VM gets this much at the end, or the time since its latest turn would be lost. */
#define MIN_LAST_TURN_NS (10 * KS_NS_PER_MS)
/* Sampling earns one part in so many of a CPU's time, and can save up to the limit. */
#define CPU_PARTS 20
#define MAX_CREDIT_NS ((int64_t)KS_NS_PER_S)

/* One boot of one VM. */
struct watched_guest {
	uint64_t start_time_ns;
	uint32_t boot;
	struct ks_wait_log *log; /* NULL until its kernel is known */
	char *obstacle;		 /* as the recording last gave it; NULL before that */
	uint64_t since_ns;	 /* the start of the first round in which its kernel was known */
	uint64_t round;		 /* the latest in which the VM ran */
};

struct annotator {
	unsigned int kinds;
	int timer_fd;
	struct ks_map guests; /* by pid */
	uint64_t round;

	/* The recording's clock showed at least @clock_ns at @clocked_ns on the monotonic one. */
	uint64_t clock_ns, clocked_ns;
	uint64_t round_ns;

	int64_t credit_ns;
	uint64_t credited_ns;
	struct ks_wait_slice slice; /* its @until_ns is 0 until a VM takes its turn */
	size_t place, first_place;  /* VMs take turns by their places in the recorder's list */
	bool is_due;
};

static uint64_t monotonic_ns(void)
{
	return ks_clock_ns(CLOCK_MONOTONIC);
}

static void watched_guest_free(struct watched_guest *guest)
{
	if (!guest)
		return;
	ks_wait_log_free(guest->log);
	free(guest->obstacle);
	free(guest);
}

static void drop_guests(struct annotator *self, uint64_t before_round)
{
	KS_SCOPED(ks_ints) pids = { 0 };

	KS_MAP_FOR_EACH(slot, &self->guests)
		if (((const struct watched_guest *)slot->value)->round < before_round)
			KS_VEC_PUSH(&pids, (int32_t)slot->key);
	KS_VEC_FOR_EACH(pid, &pids)
		watched_guest_free(ks_map_remove(&self->guests, (uint32_t)*pid));
}

static void annotator_free(void *context)
{
	struct annotator *self = context;

	drop_guests(self, UINT64_MAX);
	ks_map_fini(&self->guests);
	ks_auto_close(&self->timer_fd);
	free(self->slice.saved);
	free(self);
}

static int annotator_start(void *context, struct ks_recorder *recorder, struct ks_error *err)
{
	const struct itimerspec ticks = { { .tv_nsec = TICK_NS }, { .tv_nsec = 1 } };
	const struct ks_header *header = ks_stream_session(ks_recorder_stream(recorder))->header;
	struct annotator *self = context;
	struct ks_clock_chunk mark = { 0 };

	ks_clock_mark_take(&header->attrs.list.items[0]->perf, &mark);
	self->clock_ns = mark.time_ns;
	self->clocked_ns = self->round_ns = self->credited_ns = monotonic_ns();
	self->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (self->timer_fd < 0 || timerfd_settime(self->timer_fd, 0, &ticks, NULL))
		return ks_fail(err, ks_errno(), "cannot make a timer for --off-cpu: %m");
	return ks_recorder_wake_on(recorder, self->timer_fd, err);
}

static void annotator_describe(void *context, struct ks_recorder *recorder KS_UNUSED,
			       struct ks_buf *out KS_UNUSED)
{
	KS_MAP_FOR_EACH(slot, &((struct annotator *)context)->guests) {
		struct watched_guest *guest = slot->value;

		free(KS_TAKE(guest->obstacle));
		if (guest->log)
			ks_wait_log_restart(guest->log);
	}
}

/*
 * Records must not be dated after any that the rings have yet to bring. While the host is idle the
 * rings bring no time, and that of the round before is then the latest which is safe.
 */
static void date_round(struct annotator *self, uint64_t latest_record_ns, uint64_t now_ns)
{
	uint64_t time_ns = self->clock_ns + (self->round_ns - self->clocked_ns);

	if (latest_record_ns > self->clock_ns) {
		time_ns = self->clock_ns = latest_record_ns;
		self->clocked_ns = now_ns;
	}
	self->round_ns = now_ns;
	/* Mappings are dated just before their stack, and so after the waits of the last round. */
	self->slice.time_ns = KS_MAX(time_ns, self->slice.time_ns + 2);
}

static int annotator_round(void *context, struct ks_recorder *recorder,
			   struct ks_buf *records KS_UNUSED, struct ks_error *err KS_UNUSED)
{
	struct annotator *self = context;
	uint64_t now_ns = monotonic_ns(), ticks;

	drop_guests(self, self->round++);
	date_round(self, ks_recorder_time_ns(recorder), now_ns);
	if (self->first_place >= self->place)
		self->first_place = 0;
	self->place = self->slice.until_ns = 0;
	self->is_due = read(self->timer_fd, &ticks, sizeof(ticks)) > 0 &&
		       ks_recorder_is_sampling(recorder);
	self->credit_ns =
		KS_MIN(self->credit_ns + (int64_t)((now_ns - self->credited_ns) / CPU_PARTS),
		       MAX_CREDIT_NS);
	self->credited_ns = now_ns;
	return 0;
}

static struct watched_guest *watch(struct annotator *self, const struct ks_vm *vm)
{
	struct watched_guest *guest = ks_map_get(&self->guests, (uint32_t)vm->pid);

	if (!guest || guest->start_time_ns != vm->start_time_ns || guest->boot != vm->boot) {
		watched_guest_free(guest);
		guest = KS_NEW(struct watched_guest);
		*guest = (struct watched_guest){ vm->start_time_ns, .boot = vm->boot };
		ks_map_put(&self->guests, (uint32_t)vm->pid, guest);
	}
	guest->round = self->round;
	return guest;
}

/* Writes why the guest's waits are not sampled, or with "" that they are, if that is news. */
static void tell(const struct annotator *self, struct watched_guest *guest,
		 const struct ks_guest_output *out, const char *obstacle)
{
	if (!ks_text_compare(guest->obstacle, obstacle))
		return;
	free(guest->obstacle);
	guest->obstacle = ks_strdup(obstacle);
	ks_wait_walk_chunk_encode(out->records, out->id, self->slice.time_ns,
				  &(struct ks_wait_walk_chunk){ out->vm->pid,
								.kinds = (uint8_t)self->kinds,
								.obstacle = obstacle });
}

static void sample(struct annotator *self, struct watched_guest *guest,
		   struct ks_recorded_guest *recorded)
{
	bool has_samples = recorded->is_in_round;

	if (!has_samples)
		ks_recorded_guest_begin_round(recorded);
	/* That may have found that the guest has rebooted. */
	if (!recorded->log || guest->boot != recorded->out.vm->boot)
		return;
	recorded->was_sampled = true;
	if (!guest->log)
		guest->log = ks_wait_log_new(
			(struct ks_wait_tools){ &recorded->tracker->loads, &recorded->solver,
						recorded->log, &recorded->tasks,
						recorded->tools->unwinder },
			self->kinds);

	const char *obstacle = ks_wait_log_obstacle(guest->log);

	tell(self, guest, &recorded->out, obstacle ?: "");
	if (obstacle)
		ks_warn(ks_recorder_notes(recorded->tools->recorder),
			"the waits of VM %s are not sampled: %s", recorded->out.vm->name, obstacle);
	else
		ks_wait_log_sample(guest->log, &self->slice);
	if (!has_samples)
		ks_recorded_guest_end_round(recorded);
}

/* Whether the VM at the next place gets a part of this round's slice, which begins with the first.
 */
static bool takes_turn(struct annotator *self, bool is_last)
{
	if (is_last && !self->slice.is_last) {
		self->slice.is_last = true;
		self->slice.time_ns += 2;
		self->slice.until_ns = monotonic_ns() + LAST_SLICE_NS;
	}
	if (is_last) {
		self->slice.until_ns =
			KS_MAX(self->slice.until_ns, monotonic_ns() + MIN_LAST_TURN_NS);
		return true;
	}
	if (self->place++ < self->first_place || !self->is_due || self->credit_ns <= 0)
		return false;
	if (!self->slice.until_ns)
		self->slice.until_ns = monotonic_ns() + KS_MIN((uint64_t)self->credit_ns, SLICE_NS);
	self->first_place = self->place;
	return true;
}

static void annotator_read_guest(void *context, struct ks_recorded_guest *recorded, bool is_last)
{
	struct annotator *self = context;

	if (!self->round)
		return;

	struct watched_guest *guest = watch(self, recorded->out.vm);
	bool has_turn = takes_turn(self, is_last);

	if (recorded->tracker->guest && !guest->since_ns)
		guest->since_ns = self->round_ns;
	self->slice.since_ns = guest->since_ns;
	if (!recorded->tracker->guest) {
		const struct ks_error *obstacle =
			ks_guest_tracker_obstacle(recorded->tracker, false);

		if (obstacle || !guest->obstacle)
			tell(self, guest, &recorded->out,
			     obstacle ? obstacle->msg : "its kernel was not found in time");
	} else if (has_turn) {
		uint64_t began_ns = ks_clock_ns(CLOCK_THREAD_CPUTIME_ID);

		sample(self, guest, recorded);
		self->credit_ns -= (int64_t)(ks_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
		self->is_due &= monotonic_ns() < self->slice.until_ns;
	}
	if (is_last && guest->log && guest->boot == recorded->out.vm->boot)
		ks_wait_log_flush(guest->log, self->slice.time_ns);
}

struct ks_annotator ks_off_cpu_annotator(unsigned int kinds)
{
	struct annotator *self = KS_NEW(struct annotator);

	*self = (struct annotator){
		kinds,
		.timer_fd = -1,
		.credit_ns = MAX_CREDIT_NS,
		.slice = { .now_ns = monotonic_ns, .saved = KS_NEW(struct ks_saved_stack) },
	};
	return (struct ks_annotator){ self,
				      annotator_start,
				      annotator_describe,
				      annotator_round,
				      .free = annotator_free,
				      .read_guest = annotator_read_guest,
				      .reads_stacks = true };
}
