/*
 * timeline.h - the page's axis of time, the VMs that the page is about, and each VM's exits, guest
 * samples and vCPU time along that axis.
 */
#pragma once
#include "analysis/analysis.h"
#include "analysis/overview/breakdown.h"
#include "analysis/vcpu/vcpu_tracker.h"

/* The names of the series that hold the parts of a vCPU's time, in the order of enum ks_part. */
#define KS_PART_MEASURES                                                                           \
	"guest_ns kvm_ns vmm_ns poll_ns idle_ns blocked_ns steal_ns throttled_ns unknown_ns"

enum ks_tally { KS_TALLY_EXITS = KS_PART_COUNT, KS_TALLY_SAMPLES };

struct ks_timeline {
	struct ks_session *session;
	const struct ks_filter *filter;
	struct ks_vcpu_tracker *tracker; /* borrowed; NULL without scheduler events */
	struct ks_time_axis axis;
	struct ks_breakdown vms;
};

/* The timeline must not move afterwards. @session and @filter must outlive it. */
void ks_timeline_init(struct ks_timeline *timeline, struct ks_session *session,
		      const struct ks_filter *filter);
void ks_timeline_fini(struct ks_timeline *timeline);

/* Whether the filter, or else the recorder, chose only some VMs. */
bool ks_timeline_chooses_vms(const struct ks_timeline *timeline);

/* Returns the VM that a thread belongs to, or NULL if the thread is not selected. */
const struct ks_machine *ks_timeline_chosen_vm(const struct ks_timeline *timeline, int32_t pid,
					       int32_t tid);

/* Makes @vm one of the page's VMs. @measure is an enum ks_part or an enum ks_tally. */
void ks_timeline_add(struct ks_timeline *timeline, const struct ks_machine *vm, uint32_t measure,
		     uint64_t from_ns, uint64_t to_ns, uint64_t value);

/* Whether anything was added for @vm, or for another boot of it. */
bool ks_timeline_has_vm(const struct ks_timeline *timeline, const struct ks_machine *vm);

/* Adds the sum of all VMs, and the busiest VMs, to @page. */
void ks_timeline_report(struct ks_timeline *timeline, struct ks_page *page);

/*
 * A follower keeps the breakdowns of one analysis, so that its tables can follow a span of time.
 * To add one, define it in a file of this folder, and add it to the table in overview.c.
 */
struct ks_follower {
	const struct ks_analysis *analysis;
	const char *section; /* the page's name for what is missing without that analysis */
	size_t size;	     /* of its state, which starts as all zeroes */

	/* Initializes @state, and lists up to KS_MAX_BREAKDOWNS breakdowns in @out. */
	void (*init)(void *state, struct ks_timeline *timeline, void *analysis,
		     struct ks_breakdown **out);
	/* Gets each event after the analyses. May be NULL. */
	void (*on_event)(void *state, const struct ks_event *ev);
	/* It comes after the reports of the analyses, and before the rules of `why`. */
	void (*report)(void *state, struct ks_page *page);
	/* Frees what the state holds beside its breakdowns. May be NULL. */
	void (*fini)(void *state);
};

#define KS_MAX_BREAKDOWNS 4

extern const struct ks_follower ks_vcpu_follower, ks_exits_follower, ks_io_follower,
	ks_fault_follower, ks_memory_follower;
