/*
 * profile.h - sums samples by context and place. It counts by address; names come afterwards, once
 * for each distinct place. Reports and exports are all made from its entries.
 */
#pragma once
#include "analysis/profile/exec_context.h"
#include "machine/session.h"
#include "machine/sweep.h"

#define KS_NO_ENTRY UINT32_MAX

struct ks_profile_entry {
	const struct ks_exec_context *ctx;
	struct ks_place place;
	uint32_t stack; /* for ks_profile_stack_numbers() */
	uint64_t samples, period;
};

struct ks_profile_entries {
	struct ks_profile_entry *items;
	size_t len, cap;
};

struct ks_profile;

/*
 * @session and @filter must outlive the profile. @details is a set of enum ks_detail, and what the
 * filter needs is added to it. Samples of other times, CPUs, threads and VMs are dropped.
 */
struct ks_profile *ks_profile_new(struct ks_session *session, const struct ks_filter *filter,
				  unsigned int details);
void ks_profile_free(struct ks_profile *profile);
KS_DEFINE_AUTO(ks_profile)

struct ks_observer ks_profile_observer(struct ks_profile *profile);
/* The observer's two functions, for an owner that passes on only some of the samples. */
void ks_profile_add(void *profile, const struct ks_event *ev);
void ks_profile_keep(void *profile, struct ks_sweep *sweep);

/* As ks_profile_add(). Returns the index of the entry that counted @ev, or KS_NO_ENTRY. */
uint32_t ks_profile_place_event(struct ks_profile *profile, const struct ks_event *ev);

/* Equal samples that no record of the recording holds, such as those of sleeping tasks. */
struct ks_summed_samples {
	const struct ks_attr *event;
	const struct ks_origin *origin; /* its frame is the one that they count for */
	const struct ks_frame *frames;
	size_t depth;
	enum ks_stack_end end;
	uint64_t samples, period;
};

/* The caller has applied the filter's time. Returns their entry's index, or KS_NO_ENTRY. */
uint32_t ks_profile_add_summed(struct ks_profile *profile, const struct ks_summed_samples *summed);

/* Forgets all samples so far. */
void ks_profile_reset(struct ks_profile *profile);
/* Frees the entries, and keeps the contexts and frames. No sample may be added afterwards. */
void ks_profile_drop_entries(struct ks_profile *profile);

/* Entries are in the order of their first samples, and valid until the next sample is added. */
const struct ks_profile_entries *ks_profile_entries(const struct ks_profile *profile);

/* Whether @entry passes the rest of the filter: that by command, dso and symbol. */
bool ks_profile_takes(const struct ks_profile *profile, const struct ks_profile_entry *entry);

/*
 * Returns an entry's frames, leaf first, as numbers for ks_profile_frame(), so that each distinct
 * frame is named only once. There are none without KS_BY_STACK.
 */
const uint32_t *ks_profile_stack_numbers(const struct ks_profile *profile,
					 const struct ks_profile_entry *entry, size_t *depth);
/* The profile must have KS_BY_STACK. */
enum ks_stack_end ks_profile_stack_end(const struct ks_profile *profile,
				       const struct ks_profile_entry *entry);
const struct ks_frame *ks_profile_frame(const struct ks_profile *profile, uint32_t number);
size_t ks_profile_frame_count(const struct ks_profile *profile);

/* Returns the clock rate that the cycle events show, or 0 if it is unknown. */
uint64_t ks_profile_cycle_khz(const struct ks_profile *profile);

size_t ks_profile_context_count(const struct ks_profile *profile);

/* Loads the symbols that the host's or the guests' entries need, in parallel. */
void ks_profile_load_symbols(const struct ks_profile *profile, bool host, bool guest);

struct ks_session *ks_profile_session(const struct ks_profile *profile);
const struct ks_filter *ks_profile_filter(const struct ks_profile *profile);
