/*
 * meter.h - one way of measuring the running host, such as its exits or its vCPUs' time.
 *
 * To add a meter, write live/NAME_meter.c around one struct ks_meter_ops, and pass that to
 * ks_live_add(). Waiting, the list of VMs and the fallback from BPF to perf_event are in live.c.
 */
#pragma once
#include "capture/record/recorder.h"
#include "result/view.h"

struct ks_live;

struct ks_meter {
	const struct ks_meter_ops *ops;
	struct ks_live *live;
	const void *options; /* borrowed; each meter's header gives the type */
	void *state; /* ops->state_size zeroed bytes; if that is 0, the meter's own pointer */

	/* Set by ops->open_events, and freed after ops->fini. NULL if the meter uses BPF. */
	struct ks_recorder *recorder;
	/* Whether results cover all intervals, and not just the latest. */
	bool shows_totals;
	/*
	 * Whether the meter has taken its data from the kernel since ended VMs were last freed.
	 * Until then, that data may refer to them.
	 */
	bool is_drained;
};

/* Only @open_events is required. A front end that shows results also needs @result. */
struct ks_meter_ops {
	size_t state_size;
	enum ks_level first_level; /* as in struct ks_view */
	bool has_processes;	   /* likewise */
	double bpf_error_percent;  /* what BPF's coarser buckets add to a percentile's error */

	/* Checks the options and prepares what both sources need. */
	int (*init)(struct ks_meter *meter, struct ks_error *err);
	/* Starts summing in the kernel. On failure, @err says in one clause why BPF is unusable. */
	int (*open_bpf)(struct ks_meter *meter, struct ks_error *err);
	/* Starts reading each event through perf_event, and sets meter->recorder. */
	int (*open_events)(struct ks_meter *meter, struct ks_error *err);
	/* Frees what the state holds. It is also called if one of the above has failed. */
	void (*fini)(struct ks_meter *meter);

	/*
	 * Runs in each ks_live_work(), for a meter that takes data before an interval ends. It sets
	 * meter->is_drained when it has done so.
	 */
	int (*work)(struct ks_meter *meter, struct ks_error *err);
	/* Ends an interval, whose data becomes the latest. With @last, measuring stops first. */
	int (*read)(struct ks_meter *meter, bool last, struct ks_error *err);
	/* Adds the latest interval to the totals, and warns of what it lacks. */
	void (*accumulate)(struct ks_meter *meter, bool last);
	/* Whether all the processes that the meter was to watch have ended. */
	bool (*target_has_ended)(const struct ks_meter *meter);

	/* As in struct ks_view, with the meter as the context. */
	struct ks_result *(*result)(void *meter, const struct ks_scope *scope);
};

static inline struct ks_view ks_meter_view(struct ks_meter *meter, const char *title)
{
	return (struct ks_view){ title, meter->ops->first_level, meter->ops->result, meter,
				 .has_processes = meter->ops->has_processes };
}

/* "bpf" or "perf_event". */
static inline const char *ks_meter_source(const struct ks_meter *meter)
{
	return meter->recorder ? "perf_event" : "bpf";
}

/* The usual ops->target_has_ended, for a meter that watches the target of its struct ks_live. */
bool ks_meter_target_has_ended(const struct ks_meter *meter);

/* How far a percentile may be off. Counts, sums and extremes are exact. */
double ks_meter_error_percent(const struct ks_meter *meter);
