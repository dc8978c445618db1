/* clues.h - what a recording's other events tell about an exit: its cause, and its course. */
#pragma once
#include "kvm/exits/binding.h"

/* Of prev_state. Above them is only the mark of a preemption, whose bit differs by release. */
#define KS_SLEEP_STATES 0xff

enum ks_clue_kind {
	KS_CLUE_IP = 1,
	KS_CLUE_ACCESS = 2,
	KS_CLUE_VMM = 4,
	KS_CLUE_SWITCH = 8,
	KS_CLUE_WAKEUP = 16, /* without it, the wait for a CPU after a sleep counts as sleep */
};

#define KS_CLUES_OF_OWN_THREAD (KS_CLUE_IP | KS_CLUE_ACCESS | KS_CLUE_VMM)

enum ks_thread_state { KS_THREAD_RUNS, KS_THREAD_WAITS, KS_THREAD_SLEEPS };

/* What is known of one interval. All zeroes is nothing. */
struct ks_story {
	struct ks_access access; /* the last of the exit */
	bool to_vmm;
	bool lacks_switches;		  /* some are missing, so the next two say nothing */
	uint64_t waiting_ns, sleeping_ns; /* the rest of the interval was spent on a CPU */
	uint64_t ip;			  /* where the guest stood */

	/* The thread's course so far. */
	bool woken_early;
	enum ks_thread_state state;
	uint64_t since_ns;
};

/* The events that give the other kinds their keys also say what an exit was for. */
struct ks_access_rule {
	const struct ks_kvm_rule *rule;
	enum ks_space space;
};

#define KS_MAX_ACCESS_RULES 5

/* Returns their number. */
size_t ks_access_rules(const struct ks_kvm_arch *arch,
		       struct ks_access_rule out[KS_MAX_ACCESS_RULES]);

/* What one event of a recording tells. All zeroes is nothing. */
struct ks_clue {
	enum ks_clue_kind kind;
	struct ks_rule_fields fields;
	const struct ks_kvm_rule *rule; /* of an access */
	enum ks_space space;
};

/* @wanted is a set of clue kinds. */
struct ks_clue ks_clue_of(const struct ks_kvm_arch *arch, const struct ks_attr *attr,
			  unsigned int wanted);

/* For KS_CLUES_OF_OWN_THREAD. @story is that of @hit's thread, and @values is scratch. */
static inline void ks_clue_apply(const struct ks_clue *clue, const struct ks_hit *hit,
				 struct ks_story *story, uint64_t values[2])
{
	if (clue->kind == KS_CLUE_ACCESS) {
		ks_rule_fields_read(&clue->fields, hit->raw, values);
		story->access.space = clue->space;
		clue->rule->step(values, &story->access.key);
	} else if (clue->kind == KS_CLUE_IP) {
		story->ip = clue->fields.count ? ks_field_u64(clue->fields.list, hit->raw) : 0;
	} else {
		story->to_vmm = true;
	}
}

/* For the others. @stories maps the tid of each vCPU thread to its story. */
void ks_clue_apply_scheduling(const struct ks_clue *clue, const struct ks_hit *hit,
			      const struct ks_map *stories);

/* The thread is seen to run, at the start of an interval. */
static inline void ks_story_begin(struct ks_story *story)
{
	story->waiting_ns = story->sleeping_ns = 0;
	story->lacks_switches = story->woken_early = false;
	story->state = KS_THREAD_RUNS;
}

/* The guest runs again, so what follows is of another exit. */
static inline void ks_story_leave_exit(struct ks_story *story)
{
	story->access.space = KS_SPACE_NONE;
	story->to_vmm = false;
}
