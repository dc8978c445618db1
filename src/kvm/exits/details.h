/* details.h - what other tracepoints add to an exit: its cause, and how its time was spent. */
#pragma once
#include "kvm/exits/binding.h"

/* The sleep bits of sched_switch's prev_state. The preemption flag above them varies by kernel. */
#define KS_SLEEP_STATES 0xff

enum ks_exit_detail {
	KS_EXIT_DETAIL_IP = 1,
	KS_EXIT_DETAIL_ACCESS = 2,
	KS_EXIT_DETAIL_VMM = 4,
	KS_EXIT_DETAIL_SWITCH = 8,
	KS_EXIT_DETAIL_WAKEUP =
		16, /* without wake-ups, run-queue time after a sleep counts as sleep */
};

#define KS_EXIT_DETAILS_OF_OWN_THREAD                                                              \
	(KS_EXIT_DETAIL_IP | KS_EXIT_DETAIL_ACCESS | KS_EXIT_DETAIL_VMM)

enum ks_thread_state { KS_THREAD_RUNS, KS_THREAD_WAITS, KS_THREAD_SLEEPS };

/* The details of one interval. All zeroes means that none are known. */
struct ks_exit_details {
	struct ks_access access; /* the last access made during the exit */
	bool to_vmm;
	bool lacks_switches;		  /* so the next two times are invalid */
	uint64_t waiting_ns, sleeping_ns; /* the rest was spent on a CPU */
	uint64_t ip;			  /* the guest's instruction pointer */

	/* The thread's scheduling state so far. */
	bool woken_early;
	enum ks_thread_state state;
	uint64_t since_ns;
};

/* A rule of another kind, such as "mmio", whose event also tells what caused an exit. */
struct ks_access_rule {
	const struct ks_kvm_rule *rule;
	enum ks_space space;
};

#define KS_MAX_ACCESS_RULES 5

/* Lists @arch's access rules in @out, and returns their number. */
size_t ks_access_rules(const struct ks_kvm_arch *arch,
		       struct ks_access_rule out[KS_MAX_ACCESS_RULES]);

/* A recording's event that adds a detail, with its fields. @kind is 0 if it adds none. */
struct ks_exit_detail_event {
	enum ks_exit_detail kind;
	struct ks_rule_fields fields;
	const struct ks_kvm_rule *rule; /* for KS_EXIT_DETAIL_ACCESS */
	enum ks_space space;
};

/* @wanted is a mask of enum ks_exit_detail. */
struct ks_exit_detail_event ks_exit_detail_event_of(const struct ks_kvm_arch *arch,
						    const struct ks_attr *attr,
						    unsigned int wanted);

/* Applies an event of KS_EXIT_DETAILS_OF_OWN_THREAD to its thread's details. @values is scratch. */
static inline void ks_exit_details_apply(const struct ks_exit_detail_event *detail,
					 const struct ks_hit *hit, struct ks_exit_details *details,
					 uint64_t values[2])
{
	if (detail->kind == KS_EXIT_DETAIL_ACCESS) {
		ks_rule_fields_read(&detail->fields, hit->raw, values);
		details->access.space = detail->space;
		detail->rule->decode(values, &details->access.key);
	} else if (detail->kind == KS_EXIT_DETAIL_IP) {
		details->ip =
			detail->fields.count ? ks_field_u64(detail->fields.list, hit->raw) : 0;
	} else {
		details->to_vmm = true;
	}
}

/* Applies a switch or a wake-up. @details_by_tid maps the tid of each vCPU thread to its details.
 */
void ks_exit_details_apply_sched(const struct ks_exit_detail_event *detail,
				 const struct ks_hit *hit, const struct ks_map *details_by_tid);

/* Resets the scheduling times at the start of an interval, when the thread is known to run. */
static inline void ks_exit_details_begin(struct ks_exit_details *details)
{
	details->waiting_ns = details->sleeping_ns = 0;
	details->lacks_switches = details->woken_early = false;
	details->state = KS_THREAD_RUNS;
}

/* Clears the exit's cause at a VM entry, since later events belong to another exit. */
static inline void ks_exit_details_clear_cause(struct ks_exit_details *details)
{
	details->access.space = KS_SPACE_NONE;
	details->to_vmm = false;
}
