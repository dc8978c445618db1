/* filter.h - which events the user wants. An empty list lets everything through. */
#pragma once
#include "machine/names/names.h"

/* Both ends belong to it. All zeroes is all time. */
struct ks_time_range {
	uint64_t from_ns, to_ns;
	double from_percent, to_percent; /* as it was given, if @to_percent is not 0 */
	bool from_start;		 /* the ends still count from the first sample */
};

/* Puts both ends into the clock of one recording, where they were not given in it. */
KS_MUST_CHECK int ks_time_range_resolve(struct ks_time_range *range, const struct ks_header *header,
					struct ks_error *err);

enum ks_filter_list {
	KS_LIST_PIDS,
	KS_LIST_TIDS,
	KS_LIST_CPUS,
	KS_LIST_VCPUS,
	KS_LIST_VMS,
	KS_LIST_COMMS,
	KS_LIST_DSOS,
	KS_LIST_SYMBOLS,
	KS_FILTER_LISTS,
};

struct ks_filter {
	struct ks_ints pids, tids, cpus, vcpus;
	struct ks_strings vms; /* by name, or by the pid of the VMM */
	struct ks_time_range time;
	bool hide_kernel, hide_user;

	/* Names are known only once samples have been summed; see ks_profile_takes(). */
	struct ks_strings comms, dsos, symbols;
	bool named_only;

	/* For each entry of each list, whether it has matched. NULL where that is not tracked. */
	bool *matched[KS_FILTER_LISTS];
};

/* From now on the functions below mark the entries that match. The lists may change no more. */
void ks_filter_track_matches(struct ks_filter *filter, struct ks_arena *arena);

/* Warns of the entries that match nothing @where, such as "in the recording". */
void ks_filter_note_unmatched(const struct ks_filter *filter, const char *where,
			      struct ks_notes *notes);

/* Marks the entries of -p and --vm that name this VM, for a caller that has no threads. */
void ks_filter_match_vm(const struct ks_filter *filter, int32_t pid, const char *name);

/* Whether @number is in that list, which is one of numbers. */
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

/* Whether it leaves samples out by who ran, where or when. */
static inline bool ks_filter_selects_samples(const struct ks_filter *filter)
{
	return ks_filter_selects_threads(filter) || filter->cpus.len || filter->time.from_ns ||
	       filter->time.to_ns;
}

/* Warns that no sample passed, and says what the recording has instead. */
void ks_filter_note_no_match(const struct ks_filter *filter, struct ks_machines *machines);

/* @thread is one of the host's. */
bool ks_filter_takes_thread(const struct ks_filter *filter, struct ks_machines *machines,
			    const struct ks_thread *thread);

static inline bool ks_filter_selects_code(const struct ks_filter *filter)
{
	return filter->dsos.len || filter->symbols.len || filter->named_only;
}

/* Either name may be the wanted one, and either may be NULL. */
bool ks_filter_takes_comm(const struct ks_filter *filter, const char *comm, const char *guest_comm);

/* @name is that of @place. A dso is wanted by its name or by its path. */
bool ks_filter_takes_code(const struct ks_filter *filter, struct ks_place place,
			  const struct ks_name *name);

/* What the kernels of all guests are called together; any other name as it is. */
const char *ks_dso_name_without_vm(const char *name);

/* "pid(s) 1,2, VCPU 0" or "all VMs, all VCPUs", as perf words it. The caller frees it. */
char *ks_filter_describe(const struct ks_filter *filter);
