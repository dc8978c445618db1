/* filter.h - selects the events that the user wants. An empty list lets everything through. */
#pragma once
#include "machine/model/origin.h"
#include "machine/model/time_range.h"

enum ks_filter_list {
	KS_LIST_PIDS,
	KS_LIST_TIDS,
	KS_LIST_CPUS,
	KS_LIST_VCPUS,
	KS_LIST_VMS,
	KS_LIST_GUEST_PIDS,
	KS_LIST_GUEST_COMMS,
	KS_LIST_COMMS,
	KS_LIST_DSOS,
	KS_LIST_SYMBOLS,
	KS_FILTER_LISTS,
};

struct ks_filter {
	struct ks_ints pids, tids, cpus, vcpus;
	struct ks_strings vms; /* see ks_text_means_vm() */
	struct ks_ints guest_pids;
	struct ks_strings guest_comms;
	struct ks_time_range time;
	bool hide_kernel, hide_user;

	/* Names are known only once samples have been summed; see ks_profile_takes(). */
	struct ks_strings comms, dsos, symbols;
	bool named_only;

	/* For each entry of each list, whether it has matched. NULL where that is not tracked. */
	bool *matched[KS_FILTER_LISTS];
};

/* Makes the functions below mark the entries that match. The lists must not change afterwards. */
void ks_filter_track_matches(struct ks_filter *filter, struct ks_arena *arena);

/* Stops tracking the lists that only samples can match, for a result that has no samples. */
void ks_filter_untrack_sample_lists(struct ks_filter *filter);

/* Warns of the entries that never matched. @where is a phrase such as "in the recording". */
void ks_filter_note_unmatched(const struct ks_filter *filter, const char *where,
			      struct ks_notes *notes);

/* Marks the entries of -p and --vm that name this VM, for a caller that has no threads. */
void ks_filter_match_vm(const struct ks_filter *filter, int32_t pid, const char *name,
			const struct ks_vm_aliases *aliases);

/* Whether @number is in @list, which must be a list of numbers. */
bool ks_filter_lists_number(const struct ks_filter *filter, enum ks_filter_list list,
			    int32_t number);

bool ks_filter_takes_vcpu(const struct ks_filter *filter, int32_t vcpu);

static inline bool ks_filter_takes_time(const struct ks_filter *filter, uint64_t time_ns)
{
	return time_ns >= filter->time.from_ns && time_ns - 1 <= filter->time.to_ns - 1;
}

static inline bool ks_filter_takes_cpu(const struct ks_filter *filter, int32_t cpu)
{
	return !filter->cpus.len || ks_filter_lists_number(filter, KS_LIST_CPUS, cpu);
}

static inline bool ks_filter_takes_mode(const struct ks_filter *filter, enum ks_mode mode)
{
	return mode == KS_MODE_HOST_USER || mode == KS_MODE_GUEST_USER ? !filter->hide_user
								       : !filter->hide_kernel;
}

static inline bool ks_filter_selects_vms(const struct ks_filter *filter)
{
	return filter->pids.len | filter->tids.len | filter->vms.len;
}

static inline bool ks_filter_selects_threads(const struct ks_filter *filter)
{
	return ks_filter_selects_vms(filter) || filter->vcpus.len;
}

/* Whether the filter drops samples by thread, guest task, CPU or time. */
static inline bool ks_filter_selects_samples(const struct ks_filter *filter)
{
	return ks_filter_selects_threads(filter) || filter->guest_pids.len ||
	       filter->guest_comms.len || filter->cpus.len || filter->time.from_ns ||
	       filter->time.to_ns;
}

/* Warns that no sample passed, and says what the recording has instead. */
void ks_filter_note_no_match(const struct ks_filter *filter, struct ks_machines *machines);

/* @thread must be a host thread. */
bool ks_filter_takes_thread(const struct ks_filter *filter, struct ks_machines *machines,
			    const struct ks_thread *thread);

/* @pid is -1 and @comm NULL where no task of a guest is known, as in the host's samples. */
bool ks_filter_takes_guest_task(const struct ks_filter *filter, int32_t pid, const char *comm);

static inline bool ks_filter_selects_code(const struct ks_filter *filter)
{
	return filter->dsos.len || filter->symbols.len || filter->named_only;
}

/* Passes if either name is listed. Either may be NULL. */
bool ks_filter_takes_comm(const struct ks_filter *filter, const char *comm, const char *guest_comm);

/* @name is the name of @place. A dso matches by its name or by its path. */
bool ks_filter_takes_code(const struct ks_filter *filter, struct ks_place place,
			  const struct ks_name *name);

/* Maps "[guest.kernel.kallsyms.PID]" to "[guest.kernel.kallsyms]", and keeps any other name. */
const char *ks_dso_name_without_vm(const char *name);

/* Maps the name of any guest's kernel to "[guest.kernel]", and keeps any other name. */
const char *ks_brief_dso_name(const char *name);

/* "pid(s) 1,2, VCPU 0" or "all VMs, all VCPUs", as perf words it. The caller frees it. */
char *ks_filter_describe(const struct ks_filter *filter);
