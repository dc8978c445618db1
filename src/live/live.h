/*
 * live.h - runs any number of meters in one loop, over one list of the host's VMs.
 *
 * A front end adds its meters, and then calls ks_live_wait() and ks_live_work() in turn. At the end
 * of each interval it calls ks_live_read(). Nothing in live/ prints.
 */
#pragma once
#include <poll.h>

#include "live/meter.h"
#include "machine/model/filter.h"

/* The caller sets the first group of members, and leaves the rest zeroed. */
struct ks_live {
	struct ks_notes *notes;		/* borrowed */
	const struct ks_filter *filter; /* borrowed */
	bool no_bpf;
	/* Whether totals are always shown at the end, and not only when a target has ended. */
	bool wants_totals;

	struct ks_vms vms;	 /* watched from the first meter on */
	struct ks_target target; /* empty unless ks_live_find_target() is called */
	KS_VEC(struct ks_meter *) meters;
	KS_VEC(struct pollfd) waits;
	bool watches_vms;
	uint64_t next_forget_ns;
};

void ks_live_fini(struct ks_live *live);

/*
 * Resolves the filter's -p and --vm to running processes, and fails as a recorder would if they
 * name nothing. With @all_cpus or a @command_pid, a name may be that of a VM that starts later.
 */
KS_MUST_CHECK int ks_live_find_target(struct ks_live *live, bool all_cpus, int32_t command_pid,
				      struct ks_error *err);

/*
 * Starts a meter: with BPF if possible, and otherwise with perf_event and a note that says why.
 * @options must outlive @live, which owns *out.
 */
KS_MUST_CHECK int ks_live_add(struct ks_live *live, const struct ks_meter_ops *ops,
			      const void *options, struct ks_meter **out, struct ks_error *err);

/* Makes ks_live_wait() also return for these poll(2) @events. Returns the index in @waits. */
size_t ks_live_wake_on(struct ks_live *live, int fd, short events);

/* Sleeps until a descriptor is ready or the monotonic clock is at @until_ns; a round at most. */
void ks_live_wait(struct ks_live *live, uint64_t until_ns);

/*
 * Returns whether the monotonic clock has reached *@due_ns, and if so moves that on. Intervals end
 * at whole multiples of @delay_ns, and those that were missed are skipped.
 */
bool ks_live_take_due(uint64_t *due_ns, uint64_t delay_ns);

/* Empties the rings and follows the VMs. It is due when one of @waits is ready, and each round. */
KS_MUST_CHECK int ks_live_work(struct ks_live *live, struct ks_error *err);

/*
 * Ends an interval of every meter. With @last, measuring stops first. Call it every few seconds
 * even if nobody wants the data, because the VMs and threads that have ended are kept until then.
 */
KS_MUST_CHECK int ks_live_read(struct ks_live *live, bool last, struct ks_error *err);

/* Adds the interval just read to every meter's totals. */
void ks_live_accumulate(struct ks_live *live, bool last);

/* Whether one of the meters has nothing left to watch. */
bool ks_live_target_has_ended(const struct ks_live *live);

/* Marks the entries of the filter that name one of the VMs, or one of their vCPUs. */
void ks_live_match_filter(const struct ks_live *live);
