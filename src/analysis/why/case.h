/*
 * case.h - one VM, as the rules see it: the evidence about it, and the causes found so far.
 *
 * A rule is one function in rules/, and a row in rules.c. It is called once for each VM, after the
 * last event, and adds causes, says that it could not check, or does nothing if all is well.
 *
 * Rules run in the order of enum ks_cause_kind, in which a cause stands before its consequences. A
 * rule keeps those from being listed too by claiming the vCPU time that it explains, and a later
 * rule may also look at the causes before it.
 */
#pragma once
#include "analysis/analysis.h"
#include "analysis/exits/exit_loads.h"
#include "analysis/vcpu/vcpu_summary.h"

enum ks_cause_kind {
	KS_CAUSE_QUOTA,
	KS_CAUSE_MIGRATION,
	KS_CAUSE_BALLOON,
	KS_CAUSE_HOST_SWAP,
	KS_CAUSE_FIRST_TOUCH,
	KS_CAUSE_STEAL,
	KS_CAUSE_GUEST_MEMORY,
	KS_CAUSE_BACKEND,
	KS_CAUSE_DISK,
	KS_CAUSE_PAUSED,
	KS_CAUSE_POLLING,
	KS_CAUSE_EXITS,
	KS_CAUSE_GUEST_CPU,
	KS_CAUSE_KINDS,
};

/* In less time than this, one time slice of another task would pass for a pattern. */
#define KS_MIN_JUDGED_NS (50 * KS_NS_PER_MS)
#define KS_RECORD_EVIDENCE "record with `kvmscope why -o FILE`"
#define KS_TOO_SHORT "none of its vCPUs was seen for as long as 50 ms"

/* The strings must live as long as the case: literals, or from ks_case_format(). */
struct ks_cause {
	enum ks_cause_kind kind; /* ks_case_add() sets it */
	double share;		 /* 0 to 1, of the time of the vCPU or task that suffers most */
	const char *subject;	 /* the bare name of a device, task, thread or cgroup */
	/* One sentence that names the VM and the share. Other reports show it as their finding. */
	const char *finding;
	const char *detail; /* more sentences, with the numbers behind it; may be NULL */
	const char *advice; /* sentences on what to do next */
	/* Of a backend: the thread that is its subject, and those that fare alike. */
	const struct ks_vcpu_account *const *threads;
	size_t thread_count;
};

struct ks_unchecked {
	enum ks_cause_kind kind;
	const char *reason; /* lower case, with no full stop */
};

struct ks_case {
	const char *name, *label; /* sentences use the label */
	int32_t pid;
	const struct ks_machine *vm; /* its latest boot; NULL if there is no session */

	/* These two are NULL where only totals are judged, as in `vcpu live`. */
	struct ks_session *session;
	const struct ks_analysis_set *analyses;

	/* The vCPU time of all VMs, and of this one. Either is NULL if it was not measured. */
	struct ks_vcpu_summary *summary;
	const struct ks_vm_summary *vcpus;
	const struct ks_exit_loads *exits; /* of all VMs; NULL if they were not measured */
	struct ks_scope scope;
	uint64_t duration_ns;
	bool has_incident; /* a stall of this VM, or its steal, is among the dump's triggers */

	KS_VEC(struct ks_cause) causes; /* the costliest first, once all rules have run */
	KS_VEC(struct ks_unchecked) unchecked;

	/* The rest belongs to case.c and diagnosis.c. */
	enum ks_cause_kind checking;
	struct ks_map claims; /* by tid: nanoseconds for each part */
	struct ks_arena *arena;
};

void ks_case_fini(struct ks_case *c);

/* Returns the finished state of @analysis, or NULL if it did not run. */
static inline void *ks_case_state(const struct ks_case *c, const struct ks_analysis *analysis)
{
	return c->analyses ? ks_analysis_state(c->analyses, analysis) : NULL;
}

/* As ks_case_state(), but if it did not run, lists the cause as unchecked, with the reason. */
void *ks_case_require(struct ks_case *c, const struct ks_analysis *analysis);

/* As ks_case_require(), for c->vcpus. It also tells of time that is too short or unknown. */
const struct ks_vm_summary *ks_case_require_vcpus(struct ks_case *c);

/* Whether @vm, which may be NULL, is any boot of the case's VM. */
bool ks_case_is_about(const struct ks_case *c, const struct ks_machine *vm);

KS_PRINTF(2, 3) const char *ks_case_format(struct ks_case *c, const char *fmt, ...);

/* Returns "850 ns", "12 µs", "3.4 ms" or "2.1 s". */
const char *ks_case_time(struct ks_case *c, double time_ns);

/* Returns how many decimals to print of a rate, so that a small one does not read as 0. */
int ks_rate_decimals(double rate);

/* Adds a cause of the running rule's kind. A rule may add one for each subject. */
void ks_case_add(struct ks_case *c, struct ks_cause cause);

/* Says why the running rule lacks evidence. Only its first reason is kept. */
KS_PRINTF(2, 3) void ks_case_unchecked(struct ks_case *c, const char *fmt, ...);

/* Returns the costliest cause of @kind so far, or NULL. It is valid until the next is added. */
struct ks_cause *ks_case_find(struct ks_case *c, enum ks_cause_kind kind);

/*
 * Claims @time_ns of one part of the vCPU thread @tid for a cause, so that later rules leave it
 * out: the handling of faults is then no `exits`, and a migration's stop is not `paused`.
 */
void ks_case_claim(struct ks_case *c, int32_t tid, enum ks_part part, uint64_t time_ns);

/* Returns the time of @vcpu's @part that no rule has claimed. */
uint64_t ks_case_unclaimed_ns(const struct ks_case *c, const struct ks_vcpu_account *vcpu,
			      enum ks_part part);

static inline double ks_share_of(uint64_t part, uint64_t whole)
{
	return whole ? (double)part / (double)whole : 0;
}
