/* event_list.h - the events that a command wants of the running kernel. */
#pragma once
#include <linux/perf_event.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/vec.h"

/* What `stat` measures by itself, with no counter. */
enum ks_tool_event { KS_NO_TOOL, KS_TOOL_DURATION, KS_TOOL_USER_TIME, KS_TOOL_SYSTEM_TIME };

/* One event to open. Its strings and lists are in the list's arena. */
struct ks_event_spec {
	const char *name;
	struct perf_event_attr attr; /* its type, config and modifiers; a rate if it has its own */
	bool chose_side;	     /* :G or :H, which then win over --guest and --host */
	bool is_uncore;		     /* its PMU cannot tell guest from host, or user from kernel */
	bool is_default;	     /* the user did not name it, so it may be replaced */
	bool most_precise;	     /* :P */
	bool whole_host;	     /* it is opened on every task and CPU, whatever the target */
	bool no_call_chains;	     /* even with -g */
	bool chose_method;	     /* of taking stacks, which then wins over --call-graph */
	bool is_member;		     /* of the group of the nearest leader before it */
	const char *group_name;	     /* of a leader; may be NULL */
	struct ks_ints cpus;	     /* those that its PMU serves; none: all */
	const char *unit;	     /* of a count times @scale; NULL for plain counts */
	double scale;
	const char *system, *format;  /* of a tracepoint */
	const struct ks_aux_pmu *aux; /* set if it writes a trace into an AUX ring */
	const char *aux_pmu;	      /* the name that its PMU then has in sysfs */
	uint64_t bpf_id; /* if set, BPF gives its samples, with this id, and no counter is opened */
	enum ks_tool_event tool;
	size_t origin;	    /* which -e named it, from 1; 0 for the command's own */
	const char *filter; /* of a tracepoint or a trace, as the kernel takes it; or NULL */
	const char *cgroup, *cgroup_folder; /* to which it is limited; may be NULL */
};

/* All zeroes is an empty list. */
struct ks_event_list {
	KS_VEC(struct ks_event_spec) specs;
	const char *pmu_folder; /* NULL: the running kernel's */
	bool takes_traces; /* its events are recorded into a file, so they may write AUX traces */
	struct ks_arena arena;
};

void ks_event_list_fini(struct ks_event_list *list);

/* Appends the events of one -e, as perf spells them: "{cycles:G,cpu/event=0xc0/},kvm:kvm_*". */
KS_MUST_CHECK int ks_event_list_parse(struct ks_event_list *list, const char *text,
				      struct ks_error *err);

/* Appends a tracepoint unless the list has it. An @optional one may be missing in the kernel. */
KS_MUST_CHECK int ks_event_list_add_tracepoint(struct ks_event_list *list, const char *system,
					       const char *name, bool optional,
					       struct ks_error *err);

/* Fills @spec with a tracepoint, for a caller that appends it itself. */
KS_MUST_CHECK int ks_event_list_find_tracepoint(struct ks_event_list *list, const char *system,
						const char *name, struct ks_event_spec *spec,
						struct ks_error *err);

/* Appends plain cycles: a precise event would use PEBS, which cannot sample guests. */
void ks_event_list_add_default(struct ks_event_list *list);

/* Counts the events in the group whose leader is at @index, the leader included. */
size_t ks_event_list_group_size(const struct ks_event_list *list, size_t index);

/* Whether @attr, which is @spec's, is counted by a core's PMU and names no particular one. */
static inline bool ks_event_is_of_any_core(const struct ks_event_spec *spec,
					   const struct perf_event_attr *attr)
{
	return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE ||
	       (attr->type == PERF_TYPE_RAW && !spec->cpus.len);
}

/* Whether an event that a recorder has opened writes an AUX trace. Only those have a watermark. */
static inline bool ks_attr_is_aux(const struct perf_event_attr *attr)
{
	return attr->aux_watermark;
}

/* Sets exclude_host and exclude_guest in @attr, unless @spec has :G or :H or cannot tell. */
void ks_event_choose_sides(const struct ks_event_spec *spec, bool host, bool guest,
			   struct perf_event_attr *attr);
