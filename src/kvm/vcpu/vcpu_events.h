/* vcpu_events.h - the tracepoints that a vCPU's budget is made from, and what each one says. */
#pragma once
#include "kvm/exits/details.h"

enum ks_vcpu_event_type {
	KS_ON_NOTHING,
	KS_ON_ENTRY,
	KS_ON_EXIT,
	KS_ON_EXIT_TO_VMM,
	KS_ON_HALT_END,
	KS_ON_MMIO,
	KS_ON_PORT,
	KS_ON_FAULT,	    /* the exit is a second-level page fault */
	KS_ON_PAGE_MISSING, /* KVM has left the fault to a worker, and runs on */
	KS_ON_PAGE_READY,
	/* The events from here on may fire in any context, and are recorded on the whole host. */
	KS_ON_SWITCH,
	KS_ON_WAKING, /* the waker has yet to choose a CPU */
	KS_ON_WAKEUP, /* the task is in a run queue */
	KS_ON_MIGRATE,
	KS_ON_TIMER, /* an hrtimer's function is called */
	KS_ON_TIMER_END,
	KS_ON_RAISE, /* a device raises an interrupt in a guest */
	KS_ON_COUNT,
};

#define KS_VCPU_EVENT_FIELDS 5

/* The indexes of the fields of each type. */
enum { KS_ENTRY_VCPU };
enum { KS_HALT_NS, KS_HALT_SLEPT };
enum { KS_DEVICE_ADDRESS, KS_DEVICE_ACCESS };
enum { KS_RAISED_LEVEL };
enum { KS_PAGE_TOKEN };
enum { KS_PREV_TID, KS_PREV_STATE, KS_NEXT_TID, KS_PREV_COMM, KS_NEXT_COMM };
enum { KS_QUEUED_TID, KS_QUEUED_CPU };

struct ks_vcpu_tracepoint {
	const char *system, *event;
	enum ks_vcpu_event_type type;
	size_t needed_fields; /* how many of the first @fields must exist */
	const char *fields[KS_VCPU_EVENT_FIELDS];
};

/* All but entries and exits, which depend on the architecture. The list ends with a NULL event. */
extern const struct ks_vcpu_tracepoint ks_vcpu_tracepoints[];

/* One event of a recording, with its fields found in the recording's own format. */
struct ks_vcpu_event {
	enum ks_vcpu_event_type type;
	struct ks_field fields[KS_VCPU_EVENT_FIELDS];
	struct ks_field flags;		/* common_flags */
	const struct ks_kvm_rule *rule; /* of an entry or an exit */
};

/* All zeroes is an empty set. */
struct ks_vcpu_events {
	const struct ks_kvm_arch *arch;
	KS_VEC(struct ks_vcpu_event) by_attr;
	bool has[KS_ON_COUNT];
	bool has_sched_wakeup; /* KS_ON_WAKEUP is not only for new tasks */
};

/* Fails, with -ENODATA, unless the recording has entries, exits and switches. */
KS_MUST_CHECK int ks_vcpu_events_init(struct ks_vcpu_events *events, const struct ks_header *header,
				      struct ks_error *err);
void ks_vcpu_events_fini(struct ks_vcpu_events *events);

/* Whether the KS_ON_EXIT event with the payload @raw is a halt. */
bool ks_vcpu_event_halts(const struct ks_vcpu_events *events, const struct ks_vcpu_event *event,
			 struct ks_span raw);
