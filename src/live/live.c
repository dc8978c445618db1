#include "live/live.h"

#include "base/clock.h"
#include "base/histogram.h"

/* A recorder's events trail by a few rounds, and must still find the VMs that they refer to. */
#define FORGET_INTERVAL_NS KS_NS_PER_S

static void meter_free(struct ks_meter *meter)
{
	if (meter->ops->fini)
		meter->ops->fini(meter);
	ks_recorder_free(meter->recorder);
	if (meter->ops->state_size)
		free(meter->state);
	free(meter);
}

void ks_live_fini(struct ks_live *live)
{
	KS_VEC_FOR_EACH(meter, &live->meters)
		meter_free(*meter);
	free(live->meters.items);
	free(live->waits.items);
	ks_target_fini(&live->target);
	ks_vms_fini(&live->vms);
}

/* ---- Starting ---- */

size_t ks_live_wake_on(struct ks_live *live, int fd, short events)
{
	KS_VEC_PUSH(&live->waits, (struct pollfd){ .fd = fd, .events = events });
	return live->waits.len - 1;
}

static void watch_vms(struct ks_live *live)
{
	if (live->watches_vms)
		return;
	live->watches_vms = true;
	ks_vms_watch(&live->vms);
	if (ks_vms_fd(&live->vms) >= 0)
		ks_live_wake_on(live, ks_vms_fd(&live->vms), POLLIN);
}

int ks_live_find_target(struct ks_live *live, bool all_cpus, int32_t command_pid,
			struct ks_error *err)
{
	/* Without -p and --vm the target is the whole host, even if there is a command. */
	const struct ks_target_spec spec = { .all_cpus = all_cpus || !live->filter->vms.len,
					     .pids = live->filter->pids,
					     .vms = live->filter->vms,
					     .command_pid = command_pid };

	watch_vms(live);
	return ks_target_init(&live->target, &spec, &live->vms, err);
}

static int open_source(struct ks_meter *meter, struct ks_error *err)
{
	struct ks_live *live = meter->live;
	bool tries_bpf = meter->ops->open_bpf && !live->no_bpf;
	struct ks_error why_not;

	if (tries_bpf && !meter->ops->open_bpf(meter, &why_not))
		return 0;
	KS_TRY(meter->ops->open_events(meter, err));
	if (tries_bpf)
		ks_warn(live->notes,
			"%s; reading every event through perf_event instead, which costs more with "
			"each exit",
			why_not.msg);
	ks_live_wake_on(live, ks_recorder_fd(meter->recorder), POLLIN);
	return 0;
}

int ks_live_add(struct ks_live *live, const struct ks_meter_ops *ops, const void *options,
		struct ks_meter **out, struct ks_error *err)
{
	struct ks_meter *meter = KS_NEW(struct ks_meter);

	*meter = (struct ks_meter){ ops, live, options,
				    .state = ops->state_size ? ks_calloc(1, ops->state_size)
							     : NULL };
	watch_vms(live);

	int ret = (ops->init ? ops->init(meter, err) : 0) ?: open_source(meter, err);

	if (ret) {
		meter_free(meter);
		return ret;
	}
	KS_VEC_PUSH(&live->meters, meter);
	*out = meter;
	return 0;
}

double ks_meter_error_percent(const struct ks_meter *meter)
{
	return 100.0 / (2 << KS_HISTOGRAM_BITS) +
	       (meter->recorder ? 0 : meter->ops->bpf_error_percent);
}

bool ks_meter_target_has_ended(const struct ks_meter *meter)
{
	return ks_target_has_ended(&meter->live->target);
}

/* ---- The loop ---- */

void ks_live_wait(struct ks_live *live, uint64_t until_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);
	uint64_t left_ns = KS_MIN(until_ns - KS_MIN(now_ns, until_ns), KS_ROUND_MS * KS_NS_PER_MS);

	poll(live->waits.items, live->waits.len,
	     (int)((left_ns + KS_NS_PER_MS - 1) / KS_NS_PER_MS));
}

bool ks_live_take_due(uint64_t *due_ns, uint64_t delay_ns)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (now_ns < *due_ns)
		return false;
	*due_ns = now_ns - (now_ns - *due_ns) % delay_ns + delay_ns;
	return true;
}

/*
 * A VM is freed by the second of these calls after its end. Every meter has been drained between
 * the two, and so has seen the VM's last events.
 */
static void forget_ended_vms(struct ks_live *live)
{
	uint64_t now_ns = ks_clock_ns(CLOCK_MONOTONIC);

	if (now_ns < live->next_forget_ns)
		return;
	KS_VEC_FOR_EACH(meter, &live->meters)
		if (!(*meter)->is_drained)
			return;
	KS_VEC_FOR_EACH(meter, &live->meters)
		(*meter)->is_drained = false;
	ks_vms_forget_ended(&live->vms);
	live->next_forget_ns = now_ns + FORGET_INTERVAL_NS;
}

int ks_live_work(struct ks_live *live, struct ks_error *err)
{
	forget_ended_vms(live);
	KS_VEC_FOR_EACH(item, &live->meters) {
		struct ks_meter *meter = *item;

		/* A recorder's round updates the list of VMs too. */
		if (meter->recorder)
			KS_TRY(ks_recorder_collect(meter->recorder, err));
		else
			ks_vms_update(&live->vms);
		if (meter->ops->work)
			KS_TRY(meter->ops->work(meter, err));
		else if (meter->recorder)
			meter->is_drained = true;
	}
	return 0;
}

int ks_live_read(struct ks_live *live, bool last, struct ks_error *err)
{
	KS_VEC_FOR_EACH(meter, &live->meters) {
		if ((*meter)->ops->read)
			KS_TRY((*meter)->ops->read(*meter, last, err));
		(*meter)->is_drained = true;
	}
	return 0;
}

void ks_live_accumulate(struct ks_live *live, bool last)
{
	KS_VEC_FOR_EACH(meter, &live->meters)
		if ((*meter)->ops->accumulate)
			(*meter)->ops->accumulate(*meter, last);
}

bool ks_live_target_has_ended(const struct ks_live *live)
{
	KS_VEC_FOR_EACH(meter, &live->meters)
		if ((*meter)->ops->target_has_ended && (*meter)->ops->target_has_ended(*meter))
			return true;
	return false;
}

void ks_live_match_filter(const struct ks_live *live)
{
	const struct ks_filter *filter = live->filter;

	KS_VEC_FOR_EACH(vm, &live->vms.list) {
		ks_filter_match_vm(filter, (*vm)->pid, (*vm)->name, &(*vm)->aliases);
		if (ks_vm_is_chosen(*vm, &filter->pids, &filter->vms))
			KS_VEC_FOR_EACH(vcpu, &(*vm)->vcpus)
				ks_filter_takes_vcpu(filter, vcpu->id);
	}
}
